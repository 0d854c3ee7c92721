#pragma once

#include <shardwire/table_definition.hpp>
#include <shardwire/view.hpp>

#include <span>

#include "actors/call/shard_directory.hpp"
#include "storage/memory/recycler.hpp"

namespace shardwire {

inline constexpr std::size_t max_batch_keys = std::size_t{1} << 30U;
/// Bounds how long one request occupies a shard: creating this many rows takes about 0.1 s.
inline constexpr std::size_t max_chunk_keys = std::size_t{1} << 17U;

/// A batch as it is sent: each key once, grouped by shard. A "slot" is an index into the caller's
/// keys, and a "unique index" is an index into `keys`.
struct BatchPlan {
  struct Repeat {
    std::uint32_t slot;
    std::uint32_t unique_index;
  };

  Shards shards;
  View<Key> keys;
  RecycledVector<std::size_t> shard_ends;  ///< The end of each shard's range in `keys`.
  /// The first slot of each key in `keys`. Empty if every slot equals its unique index.
  View<std::uint32_t> slots;
  View<Repeat> repeats;  ///< All other slots, in order.

  bool keeps_order() const { return slots.empty(); }

  /// Calls `visit(shard, first, count)` for each chunk of at most `most_keys` unique indices. The
  /// shards' chunks are interleaved, so that all shards start working at once.
  void for_each_chunk(std::size_t most_keys, const auto& visit) const {
    for (std::size_t skip = 0, visited = 1; visited != 0; skip += most_keys) {
      visited = 0;
      for (std::size_t shard = 0; shard < shard_ends.size(); ++shard) {
        const std::size_t first = skip + (shard == 0 ? 0 : shard_ends[shard - 1]);
        if (first >= shard_ends[shard]) continue;
        visit(shard, first, std::min(most_keys, shard_ends[shard] - first));
        ++visited;
      }
    }
  }
};

/// Throws std::bad_alloc, or `Error` if interrupted.
BatchPlan plan_batch(std::span<const Key> keys, const Routing& routing, Shards directory);

/// Plans the keys of several lists together. The plan has no slots. Instead `unique_indices`, with
/// room for all lists' keys, gets each one's unique index. Throws as `plan_batch` does.
BatchPlan plan_unique(std::span<const std::span<const Key>> lists, const Routing& routing,
                      Shards directory, std::span<std::uint32_t> unique_indices);

/// A plan for a single shard that keeps the keys as they are, including repeats.
BatchPlan plan_verbatim(std::span<const Key> keys, Shards directory);

}  // namespace shardwire
