#include "actors/shard/sliced_step.hpp"

#include "actors/shard/eviction_scheduler.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

SlicedStep::SlicedStep(const ReturnAddress& from, const wire::Step& step, ShardState& state,
                       Disposal& disposal)
    : from_(from), disposal_(disposal) {
  tables_.reserve(step.tables_size());
  for (const wire::Step::Table& entry : step.tables()) {
    const auto found = state.tables.find(entry.id());
    if (found != state.tables.end() && counts_steps(found->second.definition))
      found->second.steps = {entry.number()};
  }
  // Nothing below throws, so no table can be left stuck in a step.
  for (const wire::Step::Table& entry : step.tables()) {
    const auto found = state.tables.find(entry.id());
    if (found == state.tables.end() || found->second.staged.is_stepping() ||
        found->second.is_staged_by_others(step.team()))
      continue;
    found->second.staged.begin_step({entry.learning_rate(), entry.number()},
                                    entry.has_scale() ? entry.scale() : 1,
                                    {entry.scale_by_rank().begin(), entry.scale_by_rank().end()});
    tables_.push_back(&found->second);
    if (RowTable* rows = found->second.rows.get(); rows != nullptr && rows->evictor() != nullptr)
      rows->evictor()->pass_steps(1);
  }
}

SlicedStep::SlicedStep(const ReturnAddress& from, const wire::Numbers& tables, ShardState& state,
                       Disposal& disposal)
    : from_(from), disposal_(disposal) {
  tables_.reserve(tables.numbers_size());
  squared_norms_.reserve(tables.numbers_size());
  for (const std::uint64_t id : tables.numbers()) {
    const auto found = state.tables.find(id);
    if (found == state.tables.end() || found->second.staged.is_stepping()) continue;
    found->second.staged.begin_measuring();
    tables_.push_back(&found->second);
    squared_norms_.emplace_back(id, 0);
  }
}

bool SlicedStep::apply_slice(std::size_t bytes) {
  for (; tables_done_ < tables_.size(); ++tables_done_) {
    TableShard& table = *tables_[tables_done_];
    try {
      if (!table.rows) throw Error(rows_lost());
      if (!table.staged.apply_slice(*table.rows, bytes)) return false;
      if (!squared_norms_.empty())
        squared_norms_[tables_done_].second = table.staged.squared_norm();
    } catch (const std::exception&) {
      if (!first_error_) {
        first_error_ = std::current_exception();
        first_failed_ = &table;
      }
    }
    disposal_.free(nullptr, table.staged.end_step());
  }
  // Only now are the gradients gone that kept their rows from being evicted.
  for (; tables_evicted_ < tables_.size(); ++tables_evicted_) {
    TableShard& table = *tables_[tables_evicted_];
    if (table.rows && !table.evict(EvictionScheduler::slice_visits)) return false;
  }
  return true;
}

Frame SlicedStep::reply() const {
  Frame reply;
  for (const auto& [id, squares] : squared_norms_)
    (*reply.header.mutable_squared_norms()->mutable_by_table())[id] = squares;
  return reply;
}

Status SlicedStep::outcome() const try {
  if (first_error_) std::rethrow_exception(first_error_);
  return {};
} catch (const std::exception& error) {
  return within(fmt::format("table {:?}", first_failed_->definition.name), failure_from(error));
}

}  // namespace shardwire
