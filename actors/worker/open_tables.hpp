#pragma once

#include <shardwire/wire.pb.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "storage/definition.hpp"

namespace shardwire {

/// What all of a worker's handles to one table share.
struct OpenTable {
  OpenTable(std::uint64_t its_id, TableDefinition its_definition, std::uint64_t updates_so_far)
      : id(its_id),
        definition(std::move(its_definition)),
        learning_rate(learning_rate_of(definition.optimizer)),
        updates(updates_so_far) {}

  const std::uint64_t id;
  const TableDefinition definition;
  std::atomic<float> learning_rate;
  std::atomic<std::uint64_t> updates;
  std::atomic<bool> has_staged = false;  ///< Since the last step.

  bool is_synchronous() const { return definition.consistency == Consistency::synchronous; }
};

/// The tables that a worker has opened, by id. Any thread may use it.
class OpenTables {
 public:
  std::shared_ptr<OpenTable> open(std::uint64_t id, const TableDefinition& definition) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<OpenTable>& table = tables_[id];
    if (!table) table = std::make_shared<OpenTable>(id, definition, loaded_updates_[id]);
    return table;
  }

  /// Has the count of updates go on from a checkpoint's, also for tables that are opened later.
  void resume(const wire::Steps& steps, std::uint32_t rank) {
    const std::scoped_lock lock(mutex_);
    for (const wire::Steps::Table& table : steps.tables()) {
      const std::uint64_t id = table.id();
      const auto& all = table.by_rank();
      std::uint64_t updates = all.empty() ? 0 : std::ranges::max(all);
      if (std::cmp_less(rank, all.size())) updates = all[static_cast<int>(rank)];
      loaded_updates_[id] = updates;
      if (const auto open = tables_.find(id); open != tables_.end()) {
        open->second->updates = updates;
        open->second->has_staged = false;
      }
    }
  }

  /// Those that were updated since this was last asked.
  wire::Step take_staged() {
    wire::Step step;
    const std::scoped_lock lock(mutex_);
    for (const auto& [id, table] : tables_) {
      if (!table->has_staged.exchange(false)) continue;
      wire::Step::Table& entry = *step.add_tables();
      entry.set_id(id);
      entry.set_learning_rate(table->learning_rate);
    }
    return step;
  }

  void put_back(const wire::Step& step) {
    const std::scoped_lock lock(mutex_);
    for (const wire::Step::Table& table : step.tables()) tables_.at(table.id())->has_staged = true;
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<OpenTable>> tables_;
  std::map<std::uint64_t, std::uint64_t> loaded_updates_;
};

}  // namespace shardwire
