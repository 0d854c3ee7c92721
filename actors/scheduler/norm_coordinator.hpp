#pragma once

#include "actors/scheduler/step_coordinator.hpp"

namespace shardwire {

/// Gives workers the norm of a synchronous table's gradient, summed over all ranks, so that they
/// can clip it. The shards measure it once every worker has asked, has called `step` or has left.
/// So a worker that only logs the norm may ask alone.
class NormCoordinator {
 public:
  NormCoordinator(SchedulerState& state, const StepCoordinator& steps, const JobShape& team)
      : state_(state), steps_(steps), team_(team) {}

  void enter(const NodeId& worker, const Request& request);
  /// Fails the measurement or, if it `may_measure`, starts it, when it is time to.
  void advance(bool may_measure);
  bool is_measuring() const { return shards_.is_open(); }

 private:
  std::vector<NodeId> absent() const;
  void measure();

  SchedulerState& state_;
  const StepCoordinator& steps_;
  JobShape team_;
  std::map<NodeId, std::unique_ptr<HeldRequest>> waiting_;
  std::set<std::uint64_t> tables_;  // Those that `waiting_` ask about.
  Waiters measuring_;
  FanOut shards_;
};

}  // namespace shardwire
