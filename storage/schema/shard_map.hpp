#pragma once

#include <span>
#include <vector>

#include "storage/schema/partitioner.hpp"

namespace shardwire {

/// Says which shard owns each partition.
///
/// A job starts with one rule for tables that are routed by range, and another for the rest. So
/// the map has two *units* for each partition, which move separately. See `Partitioner::unit_of`.
class ShardMap {
 public:
  /// The map that a job starts with. `shards` must not exceed `partitions`.
  ShardMap(std::uint32_t partitions, std::uint32_t shards) : shards_(shards) {
    owners_.reserve(2 * std::size_t{partitions});
    for (const Routing& routing : {Routing(ByHash{}), Routing(ByRange{})}) {
      const Partitioner partitioner(routing, partitions);
      for (std::uint32_t partition = 0; partition < partitions; ++partition)
        owners_.push_back(partitioner.owner_of(partition, std::max(shards, 1U)));
    }
  }

  /// `owners` is what `listed_owners` gave, and must be valid.
  ShardMap(std::uint32_t partitions, std::uint32_t shards, const auto& owners)
      : ShardMap(partitions, shards) {
    if (!owners.empty()) owners_.assign(owners.begin(), owners.end());
  }

  static bool is_valid(std::uint32_t partitions, std::uint32_t shards, const auto& owners) {
    return partitions != 0 && partitions <= max_partitions && shards <= partitions &&
           (owners.empty() ||
            static_cast<std::size_t>(owners.size()) == 2 * std::size_t{partitions}) &&
           std::ranges::all_of(owners, [=](std::uint32_t shard) { return shard < shards; });
  }

  std::uint32_t partitions() const { return static_cast<std::uint32_t>(owners_.size() / 2); }
  std::uint32_t shards() const { return shards_; }
  /// By unit.
  std::span<const std::uint32_t> owners() const { return owners_; }
  /// For messages and manifests: empty if this is the map that a job starts with.
  std::span<const std::uint32_t> listed_owners() const {
    return *this == ShardMap(partitions(), shards_) ? owners().first(0) : owners();
  }

  /// `partitioner` must have as many partitions, here and in `shard_of`.
  std::uint32_t owner_of(const Partitioner& partitioner, std::uint32_t partition) const {
    return owners_[partitioner.unit_of(partition)];
  }
  std::uint32_t shard_of(const Partitioner& partitioner, Key key) const {
    return owner_of(partitioner, partitioner.partition_of(key));
  }

  bool operator==(const ShardMap&) const = default;

 private:
  std::uint32_t shards_;
  std::vector<std::uint32_t> owners_;
};

}  // namespace shardwire
