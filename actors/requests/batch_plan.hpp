#pragma once

#include <shardwire/table_definition.hpp>
#include <shardwire/view.hpp>

#include <span>
#include <vector>

#include "storage/memory/recycler.hpp"

namespace shardwire {

inline constexpr std::size_t max_batch_keys = std::size_t{1} << 30U;
/// A shard handles a request in one turn, and this many new rows take it about a tenth of a second.
inline constexpr std::size_t max_chunk_keys = std::size_t{1} << 17U;

/// How a caller's batch goes over the wire: each key once, grouped by shard. A "slot" is an index
/// into the caller's keys, and a "place" one into the plan's.
struct BatchPlan {
  struct Repeat {
    std::uint32_t slot;
    std::uint32_t unique_index;
  };

  View<Key> keys;
  RecycledVector<std::size_t> shard_ends;  ///< The place after each shard's last.
  /// For each place, the first slot with its key. Empty if places and slots are the same.
  View<std::uint32_t> slots;
  View<Repeat> repeats;  ///< All other slots, in order.

  bool keeps_order() const { return slots.empty(); }
};

/// These throw std::bad_alloc, or `Error` if they are interrupted.
BatchPlan plan_batch(std::span<const Key> keys, const Routing& routing, std::uint32_t partitions,
                     std::uint32_t shards);

/// For one shard: the keys as they are, with any repeats.
BatchPlan plan_verbatim(std::span<const Key> keys);

}  // namespace shardwire
