#pragma once

#include "actors/runtime/node_status.hpp"
#include "actors/scheduler/scheduler_state.hpp"

namespace shardwire {

/// To the barrier actor: a node's request to enter a barrier, or to cancel its entry.
struct BarrierRequest {
  NodeId node;
  Request request;
  std::shared_ptr<NodeStatus> outcome{};  ///< Takes the answer if the node is the scheduler itself.
  std::string name_space{};
  wire::TeamRanks team{};
};

/// To the barrier actor: a worker or a server has left or died.
struct NodeGone {
  NodeId node;
  PeerId peer;
  Status cause;
};

/// Holds callers at named barriers until their round is full or has failed.
///
/// At a barrier without a count, a node's nth entry belongs to the nth round. To keep the nodes
/// in step, a failed round is kept until every node has entered it and got the error.
class BarrierActor final : public Actor {
 public:
  using Handle = shardwire::Handle<BarrierRequest, NodeGone>;

  BarrierActor(const Context& context, SchedulerState& state);
  BarrierActor(const BarrierActor&) = delete;
  BarrierActor& operator=(const BarrierActor&) = delete;
  /// It ends just before the scheduler actor, whose state cannot be stored without it. That state
  /// is gone already if the scheduler failed to start.
  ~BarrierActor() override {
    if (const auto decisions = decisions_.lock()) decisions->close();
  }

  using Actor::on;
  void on(BarrierRequest& message);
  void on(NodeGone& gone);
  void on(Stop& stop) override;

  void store(stored::Barriers& stored) const;
  void restore(const stored::Barriers& stored);

 private:
  using Rounds = std::list<Barrier>;  // The open rounds of one name, oldest first.

  Result<Barrier*> round_for(const NodeId& node, const BarrierName& name, const JobShape& shape,
                             const wire::EnterBarrier& entry);
  void enter(Barrier& round, const BarrierRequest& message);
  Status fail_on_conflict(Rounds& rounds, const BarrierParticipants& participants);
  Status check_can_fill(const BarrierParticipants& participants, const JobShape& shape) const;
  void release(Barrier& round, const Status& status);
  void drop_finished_rounds(const BarrierName& name);

  SchedulerState& state_;
  std::weak_ptr<DecisionLog> decisions_ = state_.decisions.weak();
  HeldRequests held_;
  std::map<BarrierName, Rounds> barriers_;
  /// The membership table may be ahead of our mailbox, so a node counts as gone once it is in here.
  std::map<NodeId, NodeGone> gone_;
  Status stopped_;
};

}  // namespace shardwire
