#pragma once

#include "actors/scheduler/absent_nodes.hpp"
#include "actors/scheduler/admission.hpp"
#include "actors/scheduler/automatic_saves.hpp"
#include "actors/scheduler/barrier_actor.hpp"
#include "actors/scheduler/cluster_monitor_actor.hpp"
#include "actors/scheduler/recovery.hpp"
#include "actors/scheduler/replicator.hpp"
#include "actors/scheduler/resizer.hpp"
#include "actors/service/service_actor.hpp"

namespace shardwire {

/// Coordinates a job: it passes each request to the part that serves it, declares nodes dead, and
/// ends the job when its last worker has gone. No table rows pass through it.
class SchedulerActor final : public Actor {
 public:
  using Handle = shardwire::Handle<Request, PeerLost, LinkChanged, EnterBarrier>;

  /// Also spawns the barrier actor and the cluster monitor. Throws `Error` if it cannot listen,
  /// or use its state folder.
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
  void resume_job();
  void serve_worker(Member& worker, Request& request);
  void announce(Member& worker, const Request& request);
  void list_dead(const Member& worker, const ReturnAddress& from);
  void stop_cluster(const Request& request);
  /// Saves only with automatic checkpoints. If that fails, the job goes on.
  void stop_after_saving(const std::function<void(const Status&)>& then);
  void dismiss_worker(Member& worker, const Status& cause);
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
  void finish_shutdown();
  /// Stops the scheduler alone, as a crash would, so that another can go on with the job.
  void abandon(const Status& cause);

  std::shared_ptr<NodeStatus> status_;
  SchedulerState state_;
  HostedServices services_;
  ClusterMonitorActor::Handle cluster_monitor_;
  BarrierActor::Handle barriers_;
  Catalog catalog_{state_};
  // After a restart, an interrupted step must reach the shards before the fence of a worker in it.
  Teams teams_{state_, catalog_};
  Admission admission_{state_, catalog_, teams_, *status_,
                       std::bind_front(&SchedulerActor::dismiss_worker, this)};
  TaskQueue tasks_{state_, catalog_};
  AutomaticSaves automatic_saves_{state_, catalog_, tasks_};
  Recovery recovery_;
  Resizer resizer_{state_, catalog_, std::bind_front(&SchedulerActor::release_server, this)};
  Replicator replicator_{state_, catalog_, std::bind_front(&SchedulerActor::on_new_primary, this)};
  AbsentNodes absent_{state_,
                      {[this](PeerLost& lost) { on(lost); },
                       [this](const Request& request) { admission_.join(request); },
                       std::bind_front(&SchedulerActor::abandon, this)}};

  /// Workers that have left but are still connected, and so may not have got our reply yet.
  std::set<PeerId> leaving_;
  FanOut shutdown_;
  bool was_ending_ = false;  // Before a restart, so the servers may have gone.
  bool was_told_to_stop_ = false;
};

}  // namespace shardwire
