#include "actors/worker/open_tables.hpp"

#include <algorithm>

#include "actors/collective/communicator.hpp"

namespace shardwire {

void OpenTables::enter_job(const wire::Roster& roster, std::uint64_t random) {
  const bool is_replacement =
      RestartCounts(roster.replacements()).of(static_cast<int>(roster.rank())) != 0;
  {
    const std::scoped_lock lock(mutex_);
    rank_ = roster.rank();
    is_client_ = roster.workers() == 0 || roster.has_team();
    is_replacement_ = is_replacement;
    first_write_number_ = is_client_ || is_replacement ? random / 2 : 0;
  }
  team_steps = roster.steps().team_steps();
  // A replacement asks the shards instead, since the others may have trained on since that load.
  if (!is_replacement) resume(roster.steps());
}

std::shared_ptr<OpenTable> OpenTables::open(std::uint64_t id, const TableDefinition& definition) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = tables_.find(id); found != tables_.end()) return found->second;
  const auto loaded = loaded_updates_.extract(id);
  const auto table = std::make_shared<OpenTable>(id, definition, loaded ? loaded.mapped() : 0);
  table->write_number = first_write_number_;
  table->must_catch_up = counts_steps(definition) && !table->is_synchronous() &&
                         (is_client_ || (is_replacement_ && !loaded));
  return tables_[id] = table;
}

std::shared_ptr<OpenTable> OpenTables::find(std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  const auto found = tables_.find(id);
  return found == tables_.end() ? nullptr : found->second;
}

void OpenTables::forget(std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  tables_.erase(id);
  loaded_updates_.erase(id);
}

void OpenTables::resume(const wire::Steps& steps) {
  if (steps.has_team_steps()) team_steps = steps.team_steps();
  const std::scoped_lock lock(mutex_);
  for (const wire::Steps::Table& table : steps.tables()) {
    const auto& all = table.by_rank();
    std::uint64_t updates = all.empty() ? 0 : std::ranges::max(all);
    if (std::cmp_less(rank_, all.size())) updates = all[static_cast<int>(rank_)];
    const auto open = tables_.find(table.id());
    if (open == tables_.end()) {
      // After a merge, a replacement worker must still ask the shards, which have the higher count.
      if (table.only_raises() && is_replacement_ && !loaded_updates_.contains(table.id())) continue;
      std::uint64_t& loaded = loaded_updates_[table.id()];
      loaded = std::max(updates, table.only_raises() ? loaded : 0);
    } else if (table.only_raises()) {
      open->second->updates = std::max(open->second->updates.load(), updates);
    } else {
      open->second->must_catch_up = false;
      open->second->updates = updates;
      open->second->has_staged = false;
      open->second->step_number = 0;
    }
  }
}

wire::Step OpenTables::take_staged() {
  wire::Step step;
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, table] : tables_) {
    if (!table->has_staged.exchange(false)) continue;
    wire::Step::Table& entry = *step.add_tables();
    entry.set_id(id);
    entry.set_learning_rate(table->learning_rate);
    entry.set_number(table->step_number.exchange(0));
    if (const float scale = table->step_scale.exchange(1); scale != 1) entry.set_scale(scale);
  }
  return step;
}

std::optional<std::string> OpenTables::staged_before_any_step() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, table] : tables_) {
    if (table->has_staged && !has_stepped) return table->definition.name;
  }
  return std::nullopt;
}

void OpenTables::put_back(const wire::Step& step) {
  const std::scoped_lock lock(mutex_);
  for (const wire::Step::Table& table : step.tables()) {
    const auto open = tables_.find(table.id());
    if (open == tables_.end()) continue;
    open->second->has_staged = true;
    open->second->step_number = table.number();
    open->second->step_scale = table.has_scale() ? table.scale() : 1;
  }
}

}  // namespace shardwire
