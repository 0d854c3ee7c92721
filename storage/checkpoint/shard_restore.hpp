#pragma once

#include <atomic>
#include <functional>

#include "storage/checkpoint/generation.hpp"
#include "storage/checkpoint/layer_writer.hpp"

namespace shardwire {

/// Restores one shard's rows from a generation, which may have been saved with different sharding.
/// Methods block, and throw `Error` or std::bad_alloc.
class ShardRestore {
 public:
  struct Target {
    std::uint32_t shard;
    std::uint32_t shards;
    std::uint32_t partitions;
    /// Some saved tables are not wanted, so only the pages of the others are read and verified.
    bool is_partial = false;
    std::vector<std::uint32_t> owners{};  ///< As `ShardMap::listed_owners` gives them.
  };

  /// Once another thread sets `stop`, methods soon throw `cancelled`.
  ShardRestore(Disk& disk, Generation generation, Target target, const std::atomic<bool>& stop)
      : disk_(disk), generation_(std::move(generation)), target_(std::move(target)), stop_(stop) {}

  /// Verifies all that `fill` or `merge` would read for a table of this definition.
  void verify(const TableDefinition& definition, const SavedAs& source);

  /// Fills an empty table with this shard's rows from the saved table `source`.
  void fill(RowTable& table, const SavedAs& source);
  /// As `fill`, but the table's rows under keys that `source` lacks stay as they are.
  /// Without `may_evict`, it removes none of the table's rows.
  void merge(RowTable& table, const SavedAs& source, bool may_evict = true);

  /// Opens the state file on shard 0, and the layers that this shard must verify in full. Unless
  /// the load is partial, each layer is assigned to one shard.
  void open_own_files();
  /// Needs `open_own_files` first. Never throws, and may run concurrently with other methods,
  /// which take over a share of its work whenever they would have to wait for it.
  Status verify_own_layers();
  const std::optional<StateFile>& state() const { return generation_.state(); }

 private:
  /// A block's verified arrays.
  struct Arrays {
    RowRecords records;
    std::size_t depth;  // How many of the table's layers come before this block's.
    /// Set if all the keys belong to this shard.
    std::optional<std::uint32_t> partition;
    std::size_t partition_rows;  // How many rows of that partition the layer has.
  };

  /// A part of one of the layers that this shard must verify in full.
  struct Slice {
    const Layer* layer;
    std::uint64_t first;
  };

  using Visit = std::function<void(const Arrays&)>;
  using VisitSketch =
      std::function<void(const SketchBlock&, std::span<const AdmissionSketch::Slot>)>;

  const TableDefinition& saved_table(const SavedAs& source) const;
  bool is_routed_alike(const TableDefinition& definition, const SavedAs& source) const;
  /// Opens the saved shards that may have rows for this one, and returns the table's layers in
  /// each.
  std::vector<std::vector<const Layer*>> open_layers(const TableDefinition& definition,
                                                     const SavedAs& source);
  void each_sketch_block(const TableDefinition& definition, const SavedAs& source,
                         const VisitSketch& visit);
  void restore_sketch(RowTable& table, const SavedAs& source);
  void each_block(const TableDefinition& definition, const SavedAs& source, const Visit& visit);
  void verify(const Slice& slice) const;
  /// Verifies the first slice that no thread has taken yet. Returns false if there is none.
  bool verify_next_slice();
  /// Takes slices until that position is verified, or none is left.
  void verify_slices_until(const Layer& layer, std::uint64_t position);
  std::span<const Block> blocks_of(const Layer& layer, const std::string& table) const;
  /// Restores the block's rows that belong to this shard, and that `is_wanted` accepts.
  void restore_some(RowTable& table, const Arrays& block, bool are_new,
                    const std::function<bool(Key)>& is_wanted) const;

  Disk& disk_;
  Generation generation_;
  Target target_;
  ShardMap map_{target_.partitions, target_.shards, target_.owners};
  const std::atomic<bool>& stop_;
  std::vector<Slice> slices_;
  std::atomic<std::size_t> slices_taken_ = 0;
};

/// Fails with `conflict` unless `table` can hold the rows of `saved`, and if wanted their state.
Status check_fit(const TableDefinition& saved, const TableDefinition& table,
                 bool with_optimizer_state);

/// Whether the saved admission sketch has the layout that `table` needs.
bool sketch_fits(const TableDefinition& saved, std::uint32_t saved_partitions,
                 const TableDefinition& table, std::uint32_t partitions);

}  // namespace shardwire
