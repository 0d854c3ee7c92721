#include "actors/shard/eviction_scheduler.hpp"

namespace shardwire {
namespace {

constexpr auto idle_check_interval = std::chrono::milliseconds(100);

bool evicts_by_time(const TableDefinition& definition) {
  const Idle* idle = definition.evict ? std::get_if<Idle>(&*definition.evict) : nullptr;
  return idle != nullptr && idle->seconds != 0;
}

}  // namespace

void EvictionScheduler::set_time(TableShard& table) const {
  if (!table.rows || table.rows->evictor() == nullptr) return;
  table.rows->evictor()->set_time(context_.loop.now().time_since_epoch());
}

void EvictionScheduler::after_request(TableShard& table, std::size_t keys) try {
  const Evictor* const evictor = table.rows->evictor();
  if (evictor == nullptr || !evictor->has_work(table.rows->size())) return;
  if (!evictor->is_urgent(table.rows->size()) || !table.evict(slice_visits + (128 * keys))) wake();
} catch (const std::bad_alloc&) {
  return;  // There is no memory for the alarm. The table's next request goes on with the eviction.
}

void EvictionScheduler::wake() {
  needs_another_round_ = true;
  if (!is_awake_) alarm_ = context_.after_polling([this] { run_slice(); });
  is_awake_ = true;
}

void EvictionScheduler::run_slice() {
  is_awake_ = false;
  if (next_table_ == 0) needs_another_round_ = false;
  for (auto it = state_.tables.lower_bound(next_table_); it != state_.tables.end(); ++it) {
    auto& [id, table] = *it;
    // A busy table is being replaced, or is in a step, which ends with its own evictions.
    if (!table.rows || table.is_busy() || table.rows->evictor() == nullptr) continue;
    set_time(table);
    if (!table.rows->evictor()->has_work(table.rows->size())) continue;
    if (!table.evict(slice_visits)) needs_another_round_ = true;
    next_table_ = id + 1;
    alarm_ = context_.after_polling([this] { run_slice(); });
    is_awake_ = true;
    return;
  }
  next_table_ = 0;
  if (needs_another_round_) return wake();
  if (std::ranges::any_of(
          state_.tables, [](const auto& entry) { return evicts_by_time(entry.second.definition); }))
    alarm_ = context_.at(context_.loop.now() + idle_check_interval, [this] { run_slice(); });
}

}  // namespace shardwire
