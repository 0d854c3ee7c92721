#pragma once

#include <deque>
#include <map>

#include "actors/actor/actor.hpp"
#include "actors/scheduler/cluster_membership.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Holds callers at named barriers until their generation is full, or has failed.
///
/// At a barrier for all nodes of some roles, a node's nth entry belongs to the nth generation. A
/// failed generation therefore stays until every node has had its error, which keeps them in step.
class BarrierActor final : public Actor {
 public:
  /// Answers through the scheduler's endpoint.
  BarrierActor(Context context, Endpoint& endpoint, JobShape shape, Mailbox census)
      : Actor(std::move(context)), endpoint_(endpoint), shape_(shape), census_(std::move(census)) {}

  using Actor::on;
  void on(Request& request) override;
  void on(EnterBarrier& own) override;
  void on(Alarm& alarm) override;
  void on(NodeAdmitted& admitted) override;
  void on(NodeGone& gone) override;
  void on(Stop& stop) override;

 private:
  struct Entry {
    std::uint64_t call = 0;
    ReturnAddress from{};
    std::shared_ptr<NodeStatus> outcome{};  // In place of a reply, for the scheduler's own.
  };

  struct Generation {
    std::uint64_t id = 0;
    BarrierParticipants participants;
    std::multimap<NodeId, Entry> entries{};
    Status failure{};
    Time deadline = never;
    Timer timer{};
  };
  using Barrier = std::deque<Generation>;  // The generations that are open, oldest first.

  void enter(const NodeId& node, const Entry& entry, const wire::EnterBarrier& message);
  void abort(const NodeId& node, const wire::AbortBarrier& message);
  Status check(const NodeId& node, const BarrierParticipants& participants) const;
  Status start_afresh(Barrier& barrier, const BarrierParticipants& participants);
  Status out_of_reach(const BarrierParticipants& participants) const;
  bool is_full(const Generation& generation) const;
  void answer(const Entry& entry, const Status& status, const Frame& release = {});
  void release(const Generation& generation, const Status& status);
  void fail(Generation& generation, const Status& cause);
  std::string absentees(const Generation& generation) const;
  void retire(const std::string& name);

  Endpoint& endpoint_;
  JobShape shape_;
  Mailbox census_;
  std::map<PeerId, NodeId> nodes_;  // Workers and first shards.
  std::map<std::string, Barrier> barriers_;
  std::map<std::uint64_t, std::string> names_;  // Of the open generations' barriers.
  wire::Directory replacements_;                // Collectives count them in from a barrier of all.
  std::uint64_t last_generation_ = 0;
  std::map<NodeId, Status> absent_;  // Places whose node has gone, and why.
  Status stopped_;
};

}  // namespace shardwire
