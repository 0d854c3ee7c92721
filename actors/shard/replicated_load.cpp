#include "actors/shard/replicated_load.hpp"

namespace shardwire {

void ReplicatedLoad::commit(const wire::PrepareLoad& plan, Loader::Then then) {
  tables_.clear();
  for (const wire::PrepareLoad::Table& table : plan.tables()) tables_.push_back(table.entry().id());
  merges_ = plan.merges();
  then_ = std::move(then);
  if (loader_.is_prepared()) return replace_rows();

  const auto on_prepared = [this](const Status& status, Frame&&) {
    if (!is_running()) return;
    if (status.ok()) return replace_rows();
    outcome_ = status;
    for (auto& [id, table] : state_.tables) {
      if (!table.has_partial_load || merges_) continue;
      recorder_.stop_listening(id);
      disposal_.free(std::move(table.rows), {});  // It has only some of the checkpoint's rows.
      recorder_.note_table(id);
    }
    finish();
  };
  const Status started = status_of_running([&] { loader_.prepare(plan, on_prepared); });
  if (!started.ok()) on_prepared(started, {});
}

void ReplicatedLoad::replace_rows() {
  for (const std::uint64_t id : tables_) recorder_.stop_listening(id);
  const auto on_committed = [this](const Status& status, Frame&& reply) {
    outcome_ = status;
    reply_ = std::move(reply);
    if (is_running()) start_walk();
  };
  const Status started = status_of_running([&] { loader_.commit(on_committed); });
  std::erase_if(tables_, [this](std::uint64_t id) { return !state_.tables.contains(id); });
  for (const std::uint64_t id : tables_) state_.tables.at(id).has_partial_load = true;
  if (!started.ok()) on_committed(started, {});
}

void ReplicatedLoad::start_walk() {
  for (const std::uint64_t id : tables_) recorder_.note_table(id, merges_);
  walk_.emplace(tables_, false);
}

void ReplicatedLoad::advance() {
  if (!walk_ || is_scheduled_ || recorder_.is_congested()) return;
  next_ = context_.after_polling([this] { send_next(); });
  is_scheduled_ = true;
}

void ReplicatedLoad::send_next() {
  is_scheduled_ = false;
  if (!recorder_.is_recording() || walk_->has_ended()) return finish();
  try {
    for (Frame& frame : walk_->next(state_, *context_.settings.chunk_bytes, recorder_.pool()))
      recorder_.add([&] { return std::move(frame); });
  } catch (const std::exception& error) {
    recorder_.break_off(failure_from(error));
    finish();
  }
}

void ReplicatedLoad::finish() {
  walk_.reset();
  for (auto& [id, table] : state_.tables) table.has_partial_load = false;
  recorder_.add([] {
    Frame record;
    record.header.mutable_commit_load();
    return record;
  });
  std::exchange(then_, nullptr)(outcome_, std::exchange(reply_, {}));
}

void ReplicatedLoad::stop() {
  then_ = nullptr;
  walk_.reset();
  next_ = {};
}

}  // namespace shardwire
