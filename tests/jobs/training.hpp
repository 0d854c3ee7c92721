// The probe's modes that use storage.
#pragma once

#include <shardwire/shardwire.hpp>

/// Trains up to step `steps`, from the checkpoint in `folder` if there is one, and saves every
/// step. It goes back to the checkpoint when a call fails. Prints a digest of the rows.
int train(const shardwire::Worker& worker, const std::string& folder, int steps);

/// Trains a table in files of so many MiB, and checks every row. Prints what the paging cost.
int outgrow(const shardwire::Worker& worker, std::size_t mebibytes);
