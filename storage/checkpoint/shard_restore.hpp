#pragma once

#include <atomic>
#include <functional>

#include "storage/checkpoint/generation.hpp"
#include "storage/table/row_table.hpp"

namespace shardwire {

/// What one shard of a job takes from a generation, however that was sharded. Methods block, and
/// throw `Error` or std::bad_alloc.
class ShardRestore {
 public:
  struct Taker {
    std::uint32_t shard;
    std::uint32_t shards;
    std::uint32_t partitions;
  };

  /// Once another thread sets `stop`, methods soon throw `cancelled`.
  ShardRestore(Disk& disk, Generation generation, Taker target, const std::atomic<bool>& stop)
      : disk_(disk), generation_(std::move(generation)), target_(target), stop_(stop) {}

  /// Verifies all that `fill` would read for a table of this definition.
  void verify(const TableDefinition& definition);

  /// Gives an empty table its rows of the saved one of its name.
  void fill(RowTable& table);

  /// Each layer is one shard's own, to verify from end to end.
  void open_own_layers();
  /// Once they are open. It throws nothing, and another thread may call it beside the others.
  Status verify_own_layers() const;

 private:
  /// A block's verified arrays.
  struct Arrays {
    std::span<const Key> keys;
    std::span<const Key> erased;
    const float* rows;
    const float* states;
    bool is_first_layer;
    /// Set if all its keys are ours. They are of this partition, of which the layer has so many
    /// rows.
    std::optional<std::uint32_t> partition;
    std::size_t partition_rows;
  };

  using Visit = std::function<void(const Arrays&)>;

  void each_block(const TableDefinition& definition, const Visit& visit);
  void each_block_of(const Layer& layer, const TableDefinition& definition, bool routed_alike,
                     const Visit& visit) const;

  Disk& disk_;
  Generation generation_;
  Taker target_;
  const std::atomic<bool>& stop_;
};

/// Whether a table of the second definition can take the rows and state of one of the first.
Status check_fit(const TableDefinition& saved, const TableDefinition& table);

}  // namespace shardwire
