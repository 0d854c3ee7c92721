#pragma once

#include "actors/scheduler/admission.hpp"
#include "actors/scheduler/barrier_actor.hpp"
#include "actors/scheduler/cluster_monitor_actor.hpp"
#include "actors/scheduler/norm_coordinator.hpp"
#include "actors/scheduler/recovery.hpp"
#include "actors/scheduler/replicator.hpp"
#include "actors/scheduler/resizer.hpp"
#include "actors/scheduler/task_queue.hpp"
#include "actors/service/service_actor.hpp"

namespace shardwire {

/// Coordinates a job: it passes each request to the part that serves it, declares nodes dead, and
/// ends the job when its last worker has gone. No table rows pass through it.
class SchedulerActor final : public Actor {
 public:
  using Handle = shardwire::Handle<Request, PeerLost, LinkChanged, EnterBarrier>;

  /// Also spawns the barrier actor and the cluster monitor. Throws `Error` if it cannot listen.
  SchedulerActor(const Context& context, Runtime& runtime, const Address& address, JobShape shape,
                 std::shared_ptr<NodeStatus> status);

  using Actor::on;
  void on(Request& request) override;
  void on(PeerLost& lost);
  void on(LinkChanged& change);
  void on(EnterBarrier& own);
  void on(Stop& stop) override;
  /// Lets each part act on what the last message has changed.
  void advance() override;

 private:
  void serve_worker(Member& worker, Request& request);
  void announce(Member& worker, const Request& request);
  void list_dead(const ReturnAddress& from);
  void leave(Member& worker, const Request& request);
  /// An ok cause means that the worker has left.
  void remove_worker(Member& worker, const Status& cause, Time since);
  void remove_server(PeerId shard, const Status& cause, Time since);
  /// Removes a server that owns no rows, which the job does not miss.
  void release_server(int rank, const Status& cause);
  void on_new_primary(const NodeId& shard, const Status& loss);
  void remove_member(Member& member, const Status& cause);
  void record_departure(const NodeId& node, const Status& cause, Time since, bool has_crashed);
  void shut_down(const Status& cause);

  std::shared_ptr<NodeStatus> status_;
  SchedulerState state_;
  HostedServices services_;
  ClusterMonitorActor::Handle cluster_monitor_;
  BarrierActor::Handle barriers_;
  Catalog catalog_{state_};
  WorkerRegistry registry_{state_};
  Admission admission_{state_, catalog_, registry_, *status_};
  StepCoordinator steps_{state_, catalog_};
  NormCoordinator norms_{state_, steps_};
  TaskQueue tasks_{state_.members, catalog_};
  Recovery recovery_;
  Resizer resizer_{state_, catalog_, std::bind_front(&SchedulerActor::release_server, this)};
  Replicator replicator_{state_, catalog_, std::bind_front(&SchedulerActor::on_new_primary, this)};

  /// Workers that have left but are still connected, and so may not have got our reply yet.
  std::set<PeerId> leaving_;
  FanOut shutdown_;
  Status outcome_;
};

}  // namespace shardwire
