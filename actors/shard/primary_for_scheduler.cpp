// The part of `Primary` that serves the scheduler's requests.
#include "actors/protocol/streams.hpp"
#include "actors/shard/primary.hpp"

namespace shardwire {

void Primary::serve_scheduler(const Request& request) {
  const ReturnAddress& from = request.from;
  const wire::Header& header = request.frame.header;
  if (mover_.is_moving() &&
      (header.has_create_table() || header.has_drop_table() || header.has_commit_load()))
    fail(Code::protocol_error, "rows are moving");
  switch (header.body_case()) {
    case Body::kFenceWorker:
      for (const auto& [id, table] : state_.tables)
        discard_staged(id, header.fence_worker().rank(), nullptr);
      return replies_.reply(from);
    case Body::kCreateTable:
      create_table(header.create_table());
      return replies_.reply(from);
    case Body::kDropTable:
      return drop_table(from, header.drop_table());
    case Body::kStep:
      return begin_step(from, header.step());
    case Body::kMeasureStaged:
      step_.emplace(from, header.measure_staged(), state_, disposal_);
      return continue_step();
    case Body::kMeasureTables:
    case Body::kCheckRoom:
    case Body::kExpectRows:
    case Body::kSendRows:
    case Body::kSealMove:
    case Body::kEndMove:
      return mover_.serve(request);
    default:
      return serve_task(request);
  }
}

void Primary::serve_task(const Request& request) {
  const ReturnAddress& from = request.from;
  const wire::Header& header = request.frame.header;
  switch (header.body_case()) {
    case Body::kResetLostTables:
      reset_lost_tables(header.reset_lost_tables());
      return replies_.reply(from);
    case Body::kLockFolder:
      return saver_.lock_folder(from, header.lock_folder());
    case Body::kOpenState:
      return saver_.open_state(from, header.open_state());
    case Body::kWriteLayer:
      return saver_.write_layer(from, header.write_layer());
    case Body::kPublish:
      return saver_.publish(from, header.publish());
    case Body::kReadManifest:
      return loader_.read_manifest(from, header.read_manifest());
    case Body::kPrepareLoad:
      saver_.avoid_layers_of(header.prepare_load().generation());  // They may prove damaged.
      return loader_.prepare(header.prepare_load(), [this, from](const Status& status, Frame&&) {
        replies_.reply(from, status);
      });
    case Body::kCommitLoad:
      return commit_load(from, header.commit_load());
    case Body::kEndTask:
      saver_.end();
      loader_.end();
      // Reply through the executor, so that the earlier file operations have finished.
      return executor_.answer(replies_, from, [](Frame&) {});
    default:
      return refuse(request, unknown_request());
  }
}

void Primary::discard_staged(std::uint64_t id, std::uint32_t rank, const PartitionSet* scope) {
  TableShard& table = state_.tables.at(id);
  if (table.staged.is_empty()) return;
  disposal_.discard_staged(table, rank, scope);
  recorder_.note_erased_extras(id, scope, rank);
}

void Primary::create_table(const wire::TableEntry& entry) {
  TableShard table = table_from(entry);
  // Allocate even for a lost table, so that a server which cannot hold it reports that at once.
  table.rows = state_.new_rows(table);
  if (entry.lost()) table.rows = nullptr;
  if (table.definition.evict) evictions_.wake();
  if (state_.tables.try_emplace(entry.id(), std::move(table)).second)
    recorder_.note_table(entry.id());
}

void Primary::drop_table(const ReturnAddress& from, std::uint64_t id) {
  auto entry = state_.tables.extract(id);
  if (!entry) return replies_.reply(from);
  recorder_.note_table(id);
  disposal_.free(std::move(entry.mapped().rows), std::move(entry.mapped().staged),
                 [this, from] { replies_.reply(from); });
  parked_.resume();
}

void Primary::reset_lost_tables(const std::string& name_space) {
  for (auto& [id, table] : state_.tables) {
    if (table.rows || table.name_space != name_space) continue;
    table.rows = state_.new_rows(table);
    recorder_.note_table(id);
  }
}

void Primary::begin_step(const ReturnAddress& from, const wire::Step& step) {
  if (step.id() != 0 && step.id() == last_step_id_) return replies_.reply(from, last_step_outcome_);
  for (auto& [id, table] : state_.tables) evictions_.set_time(table);
  if (recorder_.is_on()) replicated_step_ = step;
  step_.emplace(from, step, state_, disposal_);
  last_step_id_ = step.id();
  for (const wire::Step::Table& entry : step.tables()) {
    const auto found = state_.tables.find(entry.id());
    if (found != state_.tables.end()) found->second.has_partial_step = recorder_.is_on();
  }
  continue_step();
}

void Primary::continue_step() {
  step_awaits_backups_ = recorder_.is_congested();
  if (step_awaits_backups_) return;
  // Set first, so that the step goes on even if this slice throws.
  next_slice_ = context_.after_polling([this] { continue_step(); });
  if (replicated_step_ && !forget_stepped_gradients()) return;
  const bool has_ended = step_->apply_slice(*context_.settings.chunk_bytes);
  if (replicated_step_) recorder_.note_step_slice();
  if (!has_ended) return;
  next_slice_ = {};
  const SlicedStep step = std::move(*step_);
  step_.reset();
  if (const std::optional<wire::Step> ended = std::exchange(replicated_step_, std::nullopt)) {
    for (auto& [id, table] : state_.tables) table.has_partial_step = false;
    recorder_.add([&] {
      Frame record;
      *record.header.mutable_step() = *ended;
      return record;
    });
  }
  last_step_outcome_ = step.outcome();
  parked_.resume();
  replies_.reply(step.from(), last_step_outcome_, step.reply());
}

// Does one slice of that, and returns whether none was left.
bool Primary::forget_stepped_gradients() {
  constexpr std::size_t slice_keys = 1024;
  for (auto& [id, table] : state_.tables) {
    std::vector<Key>& keys = table.stepped_keys;
    if (keys.empty()) continue;
    const std::size_t count = std::min(keys.size(), slice_keys);
    table.staged.erase(std::span(keys).last(count));
    keys.resize(keys.size() - count);
    return false;
  }
  return true;
}

void Primary::commit_load(const ReturnAddress& from, const wire::CommitLoad& request) {
  const auto then = [this, from](const Status& status, Frame&& reply) {
    replies_.reply(from, status, std::move(reply));
    parked_.resume();
    evictions_.wake();
  };
  recorder_.is_on() ? replicated_load_.commit(request.plan(), then) : loader_.commit(then);
}

}  // namespace shardwire
