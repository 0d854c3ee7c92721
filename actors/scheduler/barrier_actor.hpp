#pragma once

#include <deque>
#include <map>

#include "actors/runtime/actor.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Holds callers at named barriers until their generation is full, or has failed.
///
/// At a barrier for all workers, a worker's nth entry belongs to the nth generation. A failed
/// generation therefore stays until every worker has had its error, which keeps them in step.
class BarrierActor final : public Actor {
 public:
  /// Answers through the scheduler's endpoint. `workers` is 0 in a standing cluster.
  BarrierActor(Context context, Endpoint& endpoint, std::uint32_t workers)
      : Actor(std::move(context)), endpoint_(endpoint), workers_(workers) {}

  using Actor::on;
  void on(Request& request) override;
  void on(Alarm& alarm) override;
  void on(WorkerJoined& joined) override;
  void on(WorkerGone& gone) override;
  void on(Stop& stop) override;

 private:
  struct Entry {
    std::uint64_t call;
    ReturnAddress from;
  };

  struct Generation {
    std::uint64_t id = 0;
    std::uint32_t count = 0;                        // 0 for all workers.
    std::multimap<std::uint32_t, Entry> entries{};  // By rank.
    Status failure{};
    Time deadline = never;
    Timer timer{};
  };
  using Barrier = std::deque<Generation>;  // The generations that are open, oldest first.

  void enter(std::uint32_t rank, const ReturnAddress& from, const wire::EnterBarrier& message);
  void abort(std::uint32_t rank, const wire::AbortBarrier& message);
  Status start_afresh(Barrier& barrier, std::uint32_t count);
  bool is_out_of_reach(std::uint32_t count) const;
  void fail(Generation& generation, const Status& cause);
  std::string absentees(const Generation& generation) const;
  void retire(const std::string& name);

  Endpoint& endpoint_;
  std::uint32_t workers_;
  std::map<PeerId, std::uint32_t> ranks_;
  std::map<std::string, Barrier> barriers_;
  std::map<std::uint64_t, std::string> names_;  // Of the open generations' barriers.
  wire::Directory replacements_;                // Collectives count them in from a barrier of all.
  std::uint64_t last_generation_ = 0;
  std::map<std::uint32_t, Status> absent_;  // Ranks whose worker has gone, and why.
};

}  // namespace shardwire
