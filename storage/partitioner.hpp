// Key to partition to shard. The hash and the partition count are part of the stored format.
#pragma once

#include <shardwire/table_definition.hpp>

#include <algorithm>
#include <cstdint>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace shardwire {

inline constexpr std::uint32_t max_partitions = 65'536;

inline std::uint64_t hash_key(Key key) { return XXH3_64bits(&key, sizeof key); }

class Partitioner {
 public:
  Partitioner(const Routing& routing, std::uint32_t partitions)
      : routing_(routing), partitions_(partitions) {}

  std::uint32_t partitions() const { return partitions_; }

  /// `hash` is `hash_key(key)`. Only its upper half is used, which leaves the rest to the index.
  std::uint32_t partition_of(Key key, std::uint64_t hash) const {
    if (std::holds_alternative<ByHash>(routing_)) [[likely]] {
      return static_cast<std::uint32_t>(((hash >> 32U) * partitions_) >> 32U);
    }
    if (const auto* range = std::get_if<ByRange>(&routing_)) {
      const __uint128_t offset = std::clamp(key, range->first, range->last) - range->first;
      const __uint128_t width = __uint128_t{range->last - range->first} + 1;
      return static_cast<std::uint32_t>(offset * partitions_ / width);
    }
    return static_cast<std::uint32_t>(key % partitions_);
  }

  /// Needs no more shards than partitions.
  std::uint32_t shard_of(Key key, std::uint32_t shards) const {
    const std::uint32_t partition = partition_of(key, hash_key(key));
    return std::holds_alternative<ByRange>(routing_) ? partition * shards / partitions_
                                                     : partition % shards;
  }

 private:
  Routing routing_;
  std::uint32_t partitions_;
};

}  // namespace shardwire
