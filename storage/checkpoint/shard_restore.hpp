#pragma once

#include <atomic>
#include <functional>

#include "storage/checkpoint/generation.hpp"
#include "storage/table/row_table.hpp"

namespace shardwire {

/// Restores one shard's rows from a generation, which may have been saved with different sharding.
/// Methods block, and throw `Error` or std::bad_alloc.
class ShardRestore {
 public:
  struct Target {
    std::uint32_t shard;
    std::uint32_t shards;
    std::uint32_t partitions;
  };

  /// Once another thread sets `stop`, methods soon throw `cancelled`.
  ShardRestore(Disk& disk, Generation generation, Target target, const std::atomic<bool>& stop)
      : disk_(disk), generation_(std::move(generation)), target_(target), stop_(stop) {}

  /// Verifies all that `fill` would read for a table of this definition.
  void verify(const TableDefinition& definition);

  /// Fills an empty table with this shard's rows from the saved table of the same name.
  void fill(RowTable& table);

  /// Opens the layers that this shard must verify in full. Each layer is assigned to one shard.
  void open_own_layers();
  /// Needs `open_own_layers` first. Never throws, and may run concurrently with other methods.
  Status verify_own_layers() const;

 private:
  /// A block's verified arrays.
  struct Arrays {
    std::span<const Key> keys;
    std::span<const Key> erased;
    const float* rows;
    const float* states;
    bool is_first_layer;
    /// Set if all the keys belong to this shard.
    std::optional<std::uint32_t> partition;
    std::size_t partition_rows;  // How many rows of that partition the layer has.
  };

  using Visit = std::function<void(const Arrays&)>;

  void each_block(const TableDefinition& definition, const Visit& visit);
  void each_block_of(const Layer& layer, const TableDefinition& definition, bool routed_alike,
                     const Visit& visit) const;

  Disk& disk_;
  Generation generation_;
  Target target_;
  const std::atomic<bool>& stop_;
};

/// Fails with `conflict` unless `table` can hold the rows and optimizer state of `saved`.
Status check_fit(const TableDefinition& saved, const TableDefinition& table);

}  // namespace shardwire
