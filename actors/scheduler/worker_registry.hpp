#pragma once

#include "actors/scheduler/scheduler_state.hpp"

namespace shardwire {

/// Tells those of a team's workers that use collectives or each other's services where the others
/// listen, and which have gone. In a job that uses neither, it sends nothing.
class WorkerRegistry {
 public:
  WorkerRegistry(SchedulerState& state, const JobShape& team) : state_(state), team_(team) {}

  /// Records where a worker listens, and subscribes it to the news of other workers.
  void announce(Member& worker, const ReturnAddress& from, wire::Addresses addresses);
  /// Answers with a worker's addresses once it has announced them, or with the reason it has gone.
  void find(std::uint32_t rank, const Request& request);
  /// As `find`, but fails at once if that worker has no services. Subscribes the sender to deaths.
  void find_host(std::uint32_t rank, const Request& request);

  /// Call when a worker has been admitted, has gone, or can no longer run collectives.
  void on_change(const Member& worker);

  void store(stored::WorkerRegistry& stored) const;
  void restore(const stored::WorkerRegistry& stored);

 private:
  /// Null unless the team has that rank.
  const Member* member_at(std::uint32_t rank) const;
  wire::WorkerNews news_of(const Member& worker) const;
  void answer_lookups(const Member& worker);
  void report_death(const Member& worker);

  SchedulerState& state_;
  JobShape team_;
  std::map<int, Waiters> lookups_;  // By the rank they look for.
  std::set<NodeId> with_news_;
  std::set<PeerId> subscribers_;
  std::set<PeerId> service_callers_;
};

}  // namespace shardwire
