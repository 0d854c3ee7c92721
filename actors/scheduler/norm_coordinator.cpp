#include "actors/scheduler/norm_coordinator.hpp"

namespace shardwire {

void NormCoordinator::enter(const NodeId& worker, const Request& request) {
  const auto& ids = request.frame.header.measure_staged().numbers();
  tables_.insert(ids.begin(), ids.end());
  std::unique_ptr<HeldRequest>& held = waiting_[worker];
  if (held) held->answer({Code::cancelled, "a later call has replaced it"});
  const auto withdraw = [this, worker](HeldRequest& waiting, const Status& cause) {
    waiting.answer(cause);
    waiting_.erase(NodeId(worker));  // A copy, because this destroys the running function.
  };
  const auto on_deadline = [this, withdraw](HeldRequest& late) {
    const std::vector<NodeId> missing = absent();
    withdraw(late, {Code::timed_out,
                    missing.empty()
                        ? "the shards were still busy with earlier gradients"
                        : team_.list(missing) + " neither read the norm nor stepped in time"});
  };
  held = state_.held.hold(request, on_deadline, withdraw);
}

std::vector<NodeId> NormCoordinator::absent() const {
  return team_.absent_from(all_workers, [this](const NodeId& worker) {
    return waiting_.contains(worker) || steps_.has_entered(worker) ||
           state_.members.find(worker)->state == Member::State::left;
  });
}

void NormCoordinator::advance(bool may_measure) {
  if (waiting_.empty()) return;
  Status cause = state_.members.first_death(Role::worker, team_);
  if (cause.ok()) cause = state_.members.outage();
  if (!cause.ok()) {
    for (const auto& [worker, request] : std::exchange(waiting_, {})) request->answer(cause);
  } else if (may_measure && absent().empty()) {
    measure();
  }
}

void NormCoordinator::measure() {
  for (auto& [worker, request] : std::exchange(waiting_, {})) {
    request->commit();
    measuring_.add(std::move(request));
  }
  wire::Header request;
  request.mutable_measure_staged()->mutable_numbers()->Add(tables_.begin(), tables_.end());
  tables_.clear();
  shards_ = state_.ask_owners(request, [this](FanOut::Answers& answers) {
    Frame reply;
    auto& totals = *reply.header.mutable_squared_norms()->mutable_by_table();
    for (const FanOut::Answer& answer : answers) {
      for (const auto& [id, squares] : answer.header.squared_norms().by_table())
        totals[id] += squares;
    }
    std::exchange(measuring_, {}).answer(first_failure(answers), reply);
  });
}

}  // namespace shardwire
