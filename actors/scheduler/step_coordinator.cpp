#include "actors/scheduler/step_coordinator.hpp"

namespace shardwire {

void StepCoordinator::enter(const NodeId& worker, const Request& request) {
  if (!gathering_) {
    gathering_ = std::make_unique<Barrier>(BarrierName{"step"}, all_workers, team_,
                                           state_.context.loop, state_.stragglers);
    timed_out_.clear();
    for (const auto& [node, member] : state_.members.all()) {
      if (node.role == Role::worker && team_.has(node) && member.state == Member::State::left)
        gathering_->excuse(node);
    }
  }
  const auto on_deadline = [this, worker](HeldRequest&) { time_out(worker); };
  const auto on_cancel = [this, worker](HeldRequest&, const Status& cause) {
    gathering_->withdraw(worker, cause);
  };
  note_staged(worker.rank, request.frame.header.step());
  gathering_->withdraw(worker, {Code::cancelled, "a later call of step has replaced it"});
  gathering_->arrive(worker, state_.held.hold(request, on_deadline, on_cancel));
}

// Blames the workers that never came, if there are any, and not those that came and timed out.
void StepCoordinator::time_out(const NodeId& worker) {
  std::vector<NodeId> absent = gathering_->absent();
  const auto has_timed_out = [this](const NodeId& node) { return timed_out_.contains(node); };
  if (!std::ranges::all_of(absent, has_timed_out)) std::erase_if(absent, has_timed_out);
  timed_out_.insert(worker);
  gathering_->withdraw(
      worker, {Code::timed_out, absent.empty() ? "the step before did not end in time"
                                               : team_.list(absent) + " did not step in time"});
}

// The updates of a worker that left are part of the next step. The shards discard a dead worker's.
void StepCoordinator::on_worker_gone(const Member& worker) {
  if (team_.is_standing()) return;
  if (gathering_) gathering_->withdraw(worker.node, worker.cause);
  if (worker.state == Member::State::left) {
    note_staged(worker.node.rank, worker.leave.staged());
    if (gathering_) gathering_->excuse(worker.node);
  } else {
    for (auto& [table, by_rank] : staged_) by_rank.erase(worker.node.rank);
    std::erase_if(staged_, [](const auto& table) { return table.second.empty(); });
  }
}

void StepCoordinator::note_staged(int rank, const wire::Step& staged) {
  for (const wire::Step::Table& table : staged.tables()) staged_[table.id()][rank] = table;
}

void StepCoordinator::advance(bool may_apply) {
  if (!gathering_) return;
  Status cause = state_.members.first_death(Role::worker, team_);
  if (cause.ok()) cause = state_.members.outage();
  if (!cause.ok() || !gathering_->has_requests())
    return std::exchange(gathering_, nullptr)->release(cause);
  if (!may_apply || !gathering_->is_full()) return;
  Applying applying{take_staged(), {}};
  gathering_->commit();
  std::exchange(gathering_, nullptr)
      ->for_each_arrival([&](const NodeId&, const HeldRequest* request) {
        if (request != nullptr) applying.callers.push_back(request->from());
      });
  apply(std::move(applying));
}

wire::Step StepCoordinator::take_staged() {
  wire::Step step;
  step.set_id(catalog_.next_step_id());
  if (state_.members.shape().is_standing()) *step.mutable_team() = team_.team_ranks();
  for (const auto& [id, by_rank] : std::exchange(staged_, {})) {
    // The lowest rank decides the rate.
    wire::Step::Table& table = *step.add_tables() = by_rank.begin()->second;
    const auto scale_of = [](const auto& entry) {
      return entry.second.has_scale() ? entry.second.scale() : 1.0F;
    };
    if (std::ranges::adjacent_find(by_rank, std::not_equal_to(), scale_of) != by_rank.end()) {
      table.clear_scale();
      for (const auto& entry : by_rank)
        (*table.mutable_scale_by_rank())[entry.first] = scale_of(entry);
    }
    if (table.number() != 0) catalog_.set_next_step_number(id, table.number());
    table.set_number(catalog_.next_step_number(id));
  }
  return step;
}

void StepCoordinator::apply(Applying applying) {
  wire::Header request;
  *request.mutable_step() = applying_.emplace(std::move(applying)).step;
  if (request.step().tables().empty()) return finish({});
  shards_ = state_.ask_owners(request,
                              [this](FanOut::Answers& answers) { finish(first_failure(answers)); });
}

void StepCoordinator::finish(const Status& outcome) {
  wire::Header reply;
  if (outcome.ok()) {
    reply.set_team_steps(++state_.team_steps[first_worker().team_name()]);
  } else {  // Other shards have applied it.
    *reply.mutable_failure() = to_wire({outcome.code(), outcome.message(), true});
  }
  for (const ReturnAddress& caller : applying_.value().callers)
    state_.endpoint.reply(caller, Frame{reply});
  applying_.reset();
}

void StepCoordinator::store(stored::StepCoordinator& stored) const {
  for (const auto& [id, by_rank] : staged_) {
    for (const auto& [rank, table] : by_rank) {
      stored::StepCoordinator::Staged& entry = *stored.add_staged();
      entry.set_rank(rank);
      *entry.mutable_table() = table;
    }
  }
  if (!applying_) return;
  *stored.mutable_applying() = applying_->step;
  for (const ReturnAddress& caller : applying_->callers) {
    stored::StepCoordinator::Caller& entry = *stored.add_callers();
    entry.set_peer(caller.peer);
    entry.set_sequence(caller.sequence);
  }
}

void StepCoordinator::restore(const stored::StepCoordinator& stored) {
  for (const auto& entry : stored.staged())
    staged_[entry.table().id()][static_cast<int>(entry.rank())] = entry.table();
  if (!stored.has_applying()) return;
  Applying applying{stored.applying(), {}};
  for (const auto& entry : stored.callers())
    state_.decisions.resume(
        applying.callers.emplace_back(ReturnAddress{entry.peer(), 0, entry.sequence()}));
  apply(std::move(applying));
}

}  // namespace shardwire
