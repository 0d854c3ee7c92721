#pragma once

#include "actors/shard/holdings.hpp"

namespace shardwire {

/// Carries out a worker's batch, count or scan on a table that has its rows. Nothing allocates once
/// rows have changed, so a failure or an exception means that this attempt did nothing.
Status serve_rows(HeldTable& table, const Request& request, Frame& reply);

Status nonsense();

}  // namespace shardwire
