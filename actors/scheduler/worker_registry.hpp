#pragma once

#include "actors/scheduler/scheduler_state.hpp"

namespace shardwire {

/// Tells workers that use collectives or each other's services where the others listen, and which
/// have gone. In a job that uses neither, it sends nothing.
class WorkerRegistry {
 public:
  explicit WorkerRegistry(SchedulerState& state) : state_(state) {}

  /// Records where a worker listens, and subscribes it to the news of other workers.
  void announce(Member& worker, const ReturnAddress& from, wire::Addresses addresses);
  /// Answers with a worker's addresses once it has announced them, or with the reason it has gone.
  void find(std::uint32_t rank, const Request& request);
  /// As `find`, but fails at once if that worker has no services. Subscribes the sender to deaths.
  void find_host(std::uint32_t rank, const Request& request);

  /// Call when a worker has been admitted, has gone, or can no longer run collectives.
  void on_change(const Member& worker);

 private:
  void answer_lookups(const Member& worker);
  void report_death(const Member& worker);

  SchedulerState& state_;
  std::map<int, Waiters> lookups_;  // By the rank they look for.
  std::set<NodeId> with_news_;
  std::set<PeerId> subscribers_;
  std::set<PeerId> service_callers_;
};

}  // namespace shardwire
