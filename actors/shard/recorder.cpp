#include "actors/shard/recorder.hpp"

#include <shardwire/resource.hpp>

#include "actors/shard/moved_rows.hpp"

namespace shardwire {
namespace {

// Usage is sent lazily, or every pull from a table with eviction would wait for the backups.
constexpr Duration usage_delay = std::chrono::milliseconds(100);
constexpr std::size_t max_used_keys = 16'384;

}  // namespace

Frame record_of_table(std::uint64_t id, const TableShard& table) {
  Frame record;
  wire::TableEntry& entry = *record.header.mutable_create_table();
  entry.set_id(id);
  *entry.mutable_definition() = to_wire(table.definition);
  entry.set_name_space(table.name_space);
  entry.set_shards(table.shards);
  entry.set_lost(!table.rows);
  record.header.mutable_record()->set_is_of_load(table.has_partial_load);
  record.header.mutable_record()->mutable_steps()->Add(table.steps.begin(), table.steps.end());
  return record;
}

void Recorder::guard(const auto& work) noexcept try {
  if (is_on()) work();
} catch (const std::exception& error) {
  pending_.clear();
  chain_->break_off(failure_from(error));
}

void Recorder::Listener::mark_changed() {
  if (std::ranges::count(recorder_.changed_, id) == 0) recorder_.changed_.push_back(id);
}

void Recorder::Listener::on_written(std::span<const Key> keys,
                                    std::span<const RowId> rows) noexcept {
  recorder_.guard([&] {
    mark_changed();
    if (!recorder_.is_recording()) return;
    changed.insert(changed.end(), keys.begin(), keys.end());
    ids.insert(ids.end(), rows.begin(), rows.end());
  });
}

void Recorder::Listener::on_refused(std::span<const Key> keys,
                                    std::span<const RowId> rows) noexcept {
  recorder_.guard([&] {
    mark_changed();
    for (std::size_t i = 0; recorder_.is_recording() && i < keys.size(); ++i) {
      if (rows[i] == 0) refused.push_back(keys[i]);
    }
  });
}

void Recorder::Listener::on_used(std::span<const Key> keys,
                                 std::span<const RowId> /*rows*/) noexcept {
  if (!recorder_.is_recording() || keys.empty()) return;
  recorder_.guard([&] {
    const Context& context = recorder_.context_;
    if (recorder_.used_keys_ == 0)
      recorder_.usage_due_ = context.at(context.loop.now() + usage_delay,
                                        [&recorder = recorder_] { recorder.flush_usage(); });
    used.insert(used.end(), keys.begin(), keys.end());
    recorder_.used_keys_ += keys.size();
  });
}

Recorder::Recorder(const Context& context, ShardState& state, Chain* chain)
    : context_(context), state_(state), chain_(chain) {
  for (const auto& [id, table] : state_.tables) listen_to(id);
}

void Recorder::listen_to(std::uint64_t id) {
  RowTable* const rows = state_.tables.at(id).rows.get();
  if (!is_on() || rows == nullptr) return;
  Listener& listener = listeners_.try_emplace(id, *this, id).first->second;
  rows->remove_listener(listener);
  rows->add_listener(listener);
}

void Recorder::stop_listening(std::uint64_t id) {
  flush();
  const auto listener = listeners_.find(id);
  if (listener == listeners_.end()) return;
  const auto table = state_.tables.find(id);
  if (table != state_.tables.end() && table->second.rows)
    table->second.rows->remove_listener(listener->second);
  listeners_.erase(listener);
}

void Recorder::stop() {
  chain_ = nullptr;
  usage_due_ = {};
  while (!listeners_.empty()) stop_listening(listeners_.begin()->first);
}

void Recorder::note_table(std::uint64_t id, bool keeps_rows) {
  guard([&] {
    collect();
    const auto found = state_.tables.find(id);
    if (found == state_.tables.end()) {
      listeners_.erase(id);
      return pending_.emplace_back().header.set_drop_table(id);
    }
    listen_to(id);
    pending_.push_back(record_of_table(id, found->second));
    pending_.back().header.mutable_record()->set_keeps_rows(keeps_rows);
  });
}

void Recorder::note_batch(std::uint64_t id, const Frame& request, bool has_succeeded) {
  if (!is_recording()) return;
  guard([&] {
    TableShard& table = state_.tables.at(id);
    const wire::Batch& batch = request.header.batch();
    if (batch.step() != 0 && batch.rank() < table.steps.size()) {
      listeners_.at(id).stepped_rank = batch.rank();
      listeners_.at(id).mark_changed();
    }
    if (!has_succeeded || batch.operation() != wire::Batch::UPDATE ||
        table.definition.consistency != Consistency::synchronous)
      return;
    collect();
    pending_.push_back(
        staged_of(id, table, batch.rank(), request.parts[0].span_of<const Key>(), chain_->pool()));
  });
}

void Recorder::note_erased_extras(std::uint64_t id, const PartitionSet* partitions,
                                  std::optional<std::uint32_t> rank) {
  add([&] {
    Frame record;
    record.header.mutable_record()->set_table(id);
    rank ? record.header.set_discard_staged(*rank)
         : static_cast<void>(record.header.mutable_clear_rows());
    if (partitions == nullptr) return record;
    wire::Scope& scope = *record.header.mutable_scope();
    for (std::uint32_t i = 0; i < partitions->size(); ++i) {
      if ((*partitions)[i]) scope.add_partitions(i);
    }
    return record;
  });
}

// `Listener` has recorded the frame's rows. This records its gradients, admission counts and steps.
void Recorder::note_moved(const Frame& frame) {
  const wire::MovedRows& moved = frame.header.moved_rows();
  if (!moved.has_rank() && !moved.has_sketch_partition() && moved.steps().empty()) return;
  add([&] {
    Frame record{{}, {copy_of(frame.parts[0].span()), copy_of(frame.parts[1].span())}};
    wire::MovedRows& header = *record.header.mutable_moved_rows() = moved;
    const std::vector<std::uint64_t>& steps = state_.tables.at(moved.table()).steps;
    header.mutable_steps()->Assign(steps.begin(), steps.end());
    return record;
  });
}

void Recorder::note_step_slice() {
  guard([&] { collect(true); });
  flush();
}

void Recorder::add(const std::function<Frame()>& make) {
  if (!is_recording()) return;
  guard([&] {
    collect();
    pending_.push_back(make());
  });
}

void Recorder::collect(bool is_step_slice) {
  while (!changed_.empty()) {
    const std::uint64_t id = changed_.back();
    changed_.pop_back();
    const auto listener = listeners_.find(id);
    const auto table = state_.tables.find(id);
    if (listener != listeners_.end() && table != state_.tables.end())
      collect(listener->second, table->second, is_step_slice && table->second.has_partial_step);
  }
}

// What one write has changed fits in one record, which `Primary` has checked.
void Recorder::collect(Listener& listener, TableShard& table, bool is_of_step) {
  std::span<const Key> keys = listener.changed;
  const RowLayout layout = layout_of(table.definition);
  const std::size_t most_keys =
      max_part_bytes / std::max({layout.row.bytes(), layout.state.bytes(), 4 * sizeof(Key)});
  for (bool is_last = !is_recording() || !table.rows; !is_last;) {
    is_last = keys.size() <= most_keys;
    ChangedRows some{keys.first(std::min(keys.size(), most_keys))};
    keys = keys.subspan(some.keys.size());
    if (some.keys.size() == listener.changed.size() && some.keys.size() == listener.ids.size())
      some.ids = listener.ids;
    if (is_last) some.refused = listener.refused;
    wire::Header& header =
        pending_.emplace_back(records_of(listener.id, table, some, chain_->pool())).header;
    header.mutable_record()->set_is_of_step(is_of_step);
    if (!listener.stepped_rank) continue;
    header.mutable_moved_rows()->set_first_rank(*listener.stepped_rank);
    header.mutable_moved_rows()->add_steps(table.steps.at(*listener.stepped_rank));
  }
  listener.changed.clear();
  listener.ids.clear();
  listener.refused.clear();
  listener.stepped_rank.reset();
}

void Recorder::flush(const wire::Outcome* outcome) {
  if (used_keys_ >= max_used_keys && outcome == nullptr && !has_changes()) flush_usage();
  if (outcome == nullptr && !has_changes()) return;
  guard([&] {
    collect();
    if (outcome != nullptr && state_.outcomes.add(*outcome) && is_recording()) {
      if (pending_.empty()) pending_.emplace_back();
      *pending_.back().header.mutable_record()->add_outcomes() = *outcome;
    }
    for (Frame& record : pending_) chain_->append(std::move(record));
    pending_.clear();
  });
}

void Recorder::flush_usage() {
  used_keys_ = 0;
  usage_due_ = {};
  guard([&] {
    for (auto& [id, listener] : listeners_) {
      const std::vector<Key> used = std::exchange(listener.used, {});
      TableShard& table = state_.tables.at(id);
      if (!used.empty() && table.rows) chain_->append(usage_of(id, table, used), true);
    }
  });
}

}  // namespace shardwire
