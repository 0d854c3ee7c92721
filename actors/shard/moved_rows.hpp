// The frames in which a shard hands parts of a table to another shard, or to a backup. These throw
// std::bad_alloc or `Error`, and need the table to have rows.
#pragma once

#include <deque>

#include "actors/shard/shard_state.hpp"
#include "storage/memory/segment_pool.hpp"

namespace shardwire {

struct ChangedRows {
  std::span<const Key> keys;
  std::span<const RowId> ids{};    ///< Their rows, if those are known.
  std::span<const Key> refused{};  ///< Other keys, which the admission sketch has counted.
};

/// The present state of the keys. One that has no row is listed as erased. Large parts come from
/// `pool`, if one is given and has room.
Frame records_of(std::uint64_t id, TableShard& table, const ChangedRows& changed,
                 const SegmentPool* pool = nullptr);
/// Only the usage words of those keys that have rows.
Frame usage_of(std::uint64_t id, TableShard& table, std::span<const Key> keys);
/// A rank's staged gradients for `keys`.
Frame staged_of(std::uint64_t id, TableShard& table, std::uint32_t rank, std::span<const Key> keys,
                const SegmentPool* pool);

/// Appends one partition's admission counts, if it has any.
void append_sketch(std::uint64_t id, TableShard& table, std::uint32_t partition,
                   std::deque<Frame>& frames);
/// Appends all that some partitions have besides their rows: step counts, staged gradients and
/// admission counts.
void append_extras(std::uint64_t id, TableShard& table, const PartitionSet& partitions,
                   std::deque<Frame>& frames);

/// Applies one of those frames. If it is a record, `table` becomes an exact copy of the sender's.
void take_moved_rows(TableShard& table, const Frame& frame);

}  // namespace shardwire
