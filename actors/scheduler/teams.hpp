#pragma once

#include "actors/scheduler/norm_coordinator.hpp"
#include "actors/scheduler/worker_registry.hpp"

namespace shardwire {

/// What coordinates a set of workers that step together.
struct Team {
  Team(SchedulerState& state, Catalog& catalog, const JobShape& own_shape)
      : shape(own_shape),
        steps(state, catalog, shape),
        norms(state, steps, shape),
        registry(state, shape) {}

  bool uses_shards() const { return steps.is_applying() || norms.is_measuring(); }

  JobShape shape;
  StepCoordinator steps;
  NormCoordinator norms;
  WorkerRegistry registry;
};

/// A standing cluster's teams, each of which has a range of the workers' ranks. All other workers,
/// and so all those of a job of a fixed size, form one more team, which has no name.
class Teams {
 public:
  Teams(SchedulerState& state, Catalog& catalog);

  Team& of(const Member& worker);
  /// Admit its workers in the same turn.
  void add(const wire::TeamRanks& ranks);
  /// The workers of the team of that name, also those that have gone. Empty if there is none.
  std::vector<Member*> workers_of(const TeamName& name) const;
  bool reserves(std::uint32_t rank) const;

  void on_worker_gone(const Member& worker);
  /// Removes the named teams whose workers have all gone, and returns those that had left, whose
  /// staged updates no step will apply.
  std::vector<const Member*> remove_ended();

  /// The shards get one step or measurement at a time, and none unless they `may_step`.
  void advance(bool may_step);
  bool are_steps_idle() const;

  void store(stored::Teams& stored) const;
  void restore(const stored::Teams& stored);

 private:
  std::vector<Member*> workers_of(const Team& team) const;

  SchedulerState& state_;
  Catalog& catalog_;
  Team unnamed_{state_, catalog_, state_.members.shape()};
  std::map<std::uint32_t, Team> named_;  // By first rank.
  bool may_have_ended_ = true;
};

}  // namespace shardwire
