#pragma once

#include <shardwire/extensions.hpp>

#include <map>

#include "actors/shard/outcomes.hpp"
#include "actors/shard/unit_set.hpp"
#include "actors/shard/write_clock.hpp"
#include "proto/failure.hpp"
#include "storage/checkpoint/layer_writer.hpp"
#include "storage/schema/definition.hpp"
#include "storage/table/staged_updates.hpp"
#include "transport/delivery/mail.hpp"

namespace shardwire {

/// The save that a table's dirty bits are relative to.
struct LastSave {
  SavedAs saved_as{};
  std::vector<std::uint64_t> layers{};  ///< The ids of those that hold the table, the oldest first.
};

/// A shard's part of one table.
struct TableShard {
  /// Workers' requests wait while this holds.
  bool is_busy() const {
    return is_loading || is_being_cleared || staged.is_stepping() || has_partial_step ||
           has_partial_load;
  }

  /// Evicts what is due, within the `budget` of `RowTable::evict`. Returns whether it has finished.
  bool evict(std::size_t budget) {
    if (staged.is_empty() && own_partitions == nullptr) return rows->evict(budget);
    return rows->evict(budget,
                       [this](Key key) { return staged.has_gradient_for(key) || !owns(key); });
  }

  /// `team` is empty for a worker that is in none.
  bool is_staged_by_others(const wire::TeamRanks& team) const {
    return team.size() != 0 && staged.has_ranks_outside(team.first_rank(), team.size());
  }

  // These three need `rows`.
  bool owns(Key key) const { return own_partitions == nullptr || is_in(*own_partitions, key); }
  bool is_in(const PartitionSet& partitions, Key key) const {
    return partitions[rows->partitioner().partition_of(key)];
  }

  /// Drops all that these partitions have besides their rows. Throws std::bad_alloc.
  void erase_extras(const PartitionSet& partitions) {
    staged.erase_if([&](Key key) { return is_in(partitions, key); });
    for (std::uint32_t i = 0; rows->sketch() != nullptr && i < partitions.size(); ++i) {
      if (partitions[i]) rows->sketch()->drop(i);
    }
  }

  std::uint64_t own_rows() const {
    if (!rows) return 0;
    return own_partitions == nullptr ? rows->size() : rows->size_of(*own_partitions);
  }

  /// Returns `served.rows`, brought up to date.
  const RowCounts& row_counts() { return served.rows += rows ? rows->take_counts() : RowCounts(); }

  TableDefinition definition;
  std::string name_space{};
  std::uint32_t shards = 1;  ///< How many share the table.
  /// Null while the rows are being loaded, or if they were lost.
  std::unique_ptr<RowTable> rows{};
  bool is_loading = false;
  /// If the optimizer counts steps: by rank, the step number of each worker's last update.
  std::vector<std::uint64_t> steps{};
  /// Totals for the metrics.
  struct {
    std::uint64_t requests = 0;
    std::uint64_t keys = 0;
    std::uint64_t bytes = 0;
    RowCounts rows{};
  } served{};
  StagedUpdates staged{};
  bool is_being_cleared = false;
  LastSave last_save{};
  WriteClock write_clock{};
  /// Set during a move, when `rows` may also have other shards' partitions. No call sees those.
  const PartitionSet* own_partitions = nullptr;
  /// With replicas, these hold on every copy from the first record of a step or a load to its last.
  bool has_partial_step = false;
  bool has_partial_load = false;
  /// The keys that have taken the partial step on an earlier primary. Their gradients are only
  /// erased if this copy has to finish that step.
  std::vector<Key> stepped_keys{};
};

/// A table without rows. Throws `Error`.
inline TableShard table_from(const wire::TableEntry& entry) {
  return {from_wire(entry.definition()).value(), entry.name_space(), entry.shards()};
}

/// All that a shard holds.
struct ShardState {
  std::string data_dir;
  const detail::Additions& extensions;
  std::shared_ptr<MemoryLimit> memory;  ///< The whole server's.
  std::uint32_t partitions = 0;
  std::optional<UnitSet> owned{};  ///< Unknown until rows move.
  std::map<std::uint64_t, TableShard> tables{};
  Outcomes outcomes{};  ///< Only with replicas.

  bool has_busy_table() const {
    return std::ranges::any_of(tables, [](const auto& entry) { return entry.second.is_busy(); });
  }

  /// Throws std::bad_alloc or `Error`.
  std::unique_ptr<RowTable> new_rows(const TableShard& table) const {
    auto rows = std::make_unique<RowTable>(
        table.definition, partitions,
        TableEnvironment{data_dir, rule_of(table.definition), std::max(table.shards, 1U), memory});
    if (owned) rows->set_share(owned->of(table.definition));
    return rows;
  }

  /// Throws if a partition does not exist.
  PartitionSet partitions_in(const wire::Scope& scope) const {
    PartitionSet listed(partitions);
    for (const std::uint32_t partition : scope.partitions()) listed.at(partition) = true;
    return listed;
  }

  UpdateRule rule_of(const TableDefinition& definition) const {
    const auto* custom = std::get_if<CustomOptimizer>(&definition.optimizer);
    if (custom == nullptr) return nullptr;
    const auto found = extensions.optimizers.find(custom->name);
    if (found == extensions.optimizers.end())
      fail(Code::not_found, "it has no optimizer called {:?}", custom->name);
    return found->second;
  }
};

/// A lower bound on the memory that a row takes, with its entry in the index.
inline std::uint64_t least_bytes_per_row(const TableDefinition& table) {
  constexpr std::size_t least_index_bytes = 16;
  return least_index_bytes + (table.storage == Storage::memory ? layout_of(table).bytes() : 0);
}

inline Status rows_lost() {
  return {
      Code::data_lost,
      "its rows were lost with a server or in a failed load; load a checkpoint or accept the loss"};
}

}  // namespace shardwire
