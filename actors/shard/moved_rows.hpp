// The frames in which one shard hands parts of a table to another. These throw std::bad_alloc or
// `Error`, and need the table to have rows.
#pragma once

#include <deque>

#include "actors/shard/shard_state.hpp"

namespace shardwire {

/// The present state of `keys`. A key that has no row is listed as erased.
Frame records_of(std::uint64_t id, TableShard& table, std::span<const Key> keys);

/// Appends all that some partitions have besides their rows: step counts, staged gradients and
/// admission counts.
void append_extras(std::uint64_t id, TableShard& table, const PartitionSet& partitions,
                   std::deque<Frame>& frames);

/// Applies one of those frames.
void take_moved_rows(TableShard& table, const Frame& frame);

}  // namespace shardwire
