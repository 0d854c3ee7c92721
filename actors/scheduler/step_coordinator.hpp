#pragma once

#include "actors/scheduler/catalog.hpp"

namespace shardwire {

/// Runs the steps of synchronous tables. Once every worker has called `step` or left, it tells the
/// shards to apply their staged updates. It answers the workers when all shards have done so.
///
/// Unlike at a named barrier, a worker that times out or cancels does not fail the others.
class StepCoordinator {
 public:
  StepCoordinator(SchedulerState& state, Catalog& catalog) : state_(state), catalog_(catalog) {}

  void enter(const NodeId& worker, const Request& request);
  void on_worker_gone(const Member& worker);
  /// Applies or fails the step, if it is time to.
  void advance();

  /// Whether a worker has sent all its updates of the next step, and waits for that step.
  bool has_entered(const NodeId& worker) const { return gathering_ && gathering_->has(worker); }
  bool is_applying() const { return applying_ != nullptr; }

 private:
  void note_staged(int rank, const wire::Step& staged);
  void time_out(const NodeId& worker);
  void apply();

  SchedulerState& state_;
  Catalog& catalog_;
  std::unique_ptr<Barrier> gathering_;  // The next step, while any worker waits for it.
  std::set<NodeId> timed_out_;          // The workers that have timed out in `gathering_`.
  std::unique_ptr<Barrier> applying_;   // The step that the shards are applying.
  FanOut shards_;
  /// The tables with staged updates, each with the learning rate and scale that each rank gave.
  std::map<std::uint64_t, std::map<int, wire::Step::Table>> staged_;
};

}  // namespace shardwire
