#pragma once

#include "actors/scheduler/catalog.hpp"

namespace shardwire {

/// Runs a team's steps of synchronous tables. Once every worker has called `step` or left, it tells
/// the shards to apply their staged updates. It answers the workers when all shards have done so.
///
/// Unlike at a named barrier, a worker that times out or cancels does not fail the others.
class StepCoordinator {
 public:
  StepCoordinator(SchedulerState& state, Catalog& catalog, const JobShape& team)
      : state_(state), catalog_(catalog), team_(team) {}

  void enter(const NodeId& worker, const Request& request);
  void on_worker_gone(const Member& worker);
  /// Fails the step or, if it `may_apply`, applies it, when it is time to.
  void advance(bool may_apply);

  /// Whether a worker has sent all its updates of the next step, and waits for that step.
  bool has_entered(const NodeId& worker) const { return gathering_ && gathering_->has(worker); }
  bool is_applying() const { return applying_.has_value(); }

  void store(stored::StepCoordinator& stored) const;
  /// Sends the shards the step again that they were applying.
  void restore(const stored::StepCoordinator& stored);

 private:
  struct Applying {
    wire::Step step;
    std::vector<ReturnAddress> callers;
  };

  const Member& first_worker() const { return *state_.members.find(team_.worker(0)); }
  void note_staged(int rank, const wire::Step& staged);
  void time_out(const NodeId& worker);
  wire::Step take_staged();
  void apply(Applying applying);
  void finish(const Status& outcome);

  SchedulerState& state_;
  Catalog& catalog_;
  JobShape team_;
  std::unique_ptr<Barrier> gathering_;  // The next step, while any worker waits for it.
  std::set<NodeId> timed_out_;          // The workers that have timed out in `gathering_`.
  std::optional<Applying> applying_;
  FanOut shards_;
  /// The tables with staged updates, each with the learning rate and scale that each rank gave.
  std::map<std::uint64_t, std::map<int, wire::Step::Table>> staged_;
};

}  // namespace shardwire
