// Maps keys to partitions and shards. The hash and the partition count are in the stored format.
#pragma once

#include <shardwire/table_definition.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace shardwire {

inline constexpr std::uint32_t max_partitions = 65'536;

[[gnu::flatten]] inline std::uint64_t hash_key(Key key) { return XXH3_64bits(&key, sizeof key); }

/// A key's position in the order of scans and checkpoints, which growth of the index does not
/// change: by partition, and then by bits 13 to 31 of the hash, with bit 13 the most significant.
using ScanPosition = std::uint64_t;
inline constexpr unsigned position_bits = 19;
inline constexpr unsigned position_shift = 32 - position_bits;

/// The lowest `position_bits` bits, in reverse order.
inline std::uint32_t reverse_position_bits(std::uint64_t bits) {
  std::uint32_t word = __builtin_bswap32(static_cast<std::uint32_t>(bits));
  word = ((word & 0xF0F0F0F0U) >> 4U) | ((word & 0x0F0F0F0FU) << 4U);
  word = ((word & 0xCCCCCCCCU) >> 2U) | ((word & 0x33333333U) << 2U);
  word = ((word & 0xAAAAAAAAU) >> 1U) | ((word & 0x55555555U) << 1U);
  return word >> position_shift;
}

/// Has a flag for each partition.
using PartitionSet = std::vector<bool>;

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

  std::uint32_t partition_of(Key key) const { return partition_of(key, hash_key(key)); }

  ScanPosition position_of(Key key, std::uint64_t hash) const {
    return (ScanPosition{partition_of(key, hash)} << position_bits) |
           reverse_position_bits(hash >> position_shift);
  }
  ScanPosition end() const { return ScanPosition{partitions_} << position_bits; }

  /// The partition's index in a `ShardMap`.
  std::uint32_t unit_of(std::uint32_t partition) const {
    return std::holds_alternative<ByRange>(routing_) ? partitions_ + partition : partition;
  }

  /// The owner before any rows have moved. `shards` must not exceed the number of partitions, here
  /// and in `shard_of`.
  std::uint32_t owner_of(std::uint32_t partition, std::uint32_t shards) const {
    return std::holds_alternative<ByRange>(routing_) ? partition * shards / partitions_
                                                     : partition % shards;
  }
  std::uint32_t shard_of(Key key, std::uint32_t shards) const {
    return owner_of(partition_of(key), shards);
  }

  bool operator==(const Partitioner&) const = default;

 private:
  Routing routing_;
  std::uint32_t partitions_;
};

}  // namespace shardwire
