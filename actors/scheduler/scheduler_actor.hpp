#pragma once

#include "actors/runtime/node_status.hpp"
#include "actors/runtime/runtime.hpp"
#include "actors/scheduler/recovery.hpp"
#include "actors/scheduler/step_coordinator.hpp"
#include "actors/scheduler/task_queue.hpp"
#include "actors/scheduler/worker_registry.hpp"
#include "actors/service/service_actor.hpp"

namespace shardwire {

/// Gathers the job's nodes, gives them ranks, keeps the catalog, leads saves and loads, declares
/// nodes dead, and ends the job when its last worker has gone. No call for rows passes through it.
class SchedulerActor final : public Actor {
 public:
  /// Spawns the barrier and the census too. Throws `Error` if it cannot listen.
  SchedulerActor(Context context, Runtime& runtime, const Address& address, JobShape shape,
                 std::shared_ptr<NodeStatus> report);

  using Actor::on;
  void on(Request& request) override;
  void on(Reply& reply) override;
  void on(PeerLost& lost) override;
  void on(LinkChanged& change) override { census_.send(std::move(change)); }
  void on(EnterBarrier& own) override { barrier_.send(std::move(own)); }
  void on(Alarm& alarm) override;
  void on(Stop& stop) override;

 private:
  enum class Phase : std::uint8_t { gathering, running, ending };

  /// A node that has asked to join, and has no answer yet.
  struct Joiner {
    ReturnAddress from;
    Timer alarm;
    /// Set while it has no rank, because the node that it would replace may yet come back.
    std::optional<wire::Header> postponed{};
    EventKinds wanted_events = 0;
  };

  static NodeId worker_id(std::uint32_t rank) { return {Role::worker, static_cast<int>(rank)}; }

  // In admission.cpp.
  Status complete_offer(PeerId peer, wire::Addresses& offer);
  void join(const ReturnAddress& from, const wire::Header& request, bool may_postpone);
  Status join_shard(const ReturnAddress& from, wire::JoinShard join);
  Status join_worker(const ReturnAddress& from, const wire::JoinWorker& join);
  Result<std::uint32_t> seat_worker(PeerId peer, wire::JoinWorker join);
  void admit_joiners();
  void expire_joiner(PeerId peer);
  std::string why_joiners_wait() const;

  void start_running();
  void forget_table(std::uint64_t id);
  void serve_worker(Request& request);
  void ask_catalog(const Request& request);
  void advance_tasks();
  void worker_gone(const PeerLost& gone, const wire::Leave& leave = {});
  void server_gone(std::uint32_t rank, const PeerLost& gone);
  void note_departure(const NodeId& node, const PeerLost& gone);
  void tell_barrier_and_census(const auto& news) const {
    census_.send(std::decay_t<decltype(news)>(news));
    barrier_.send(std::decay_t<decltype(news)>(news));
  }
  void end_if_deserted();
  void shut_down(const Status& cause);
  void finish_if_all_know();

  JobShape shape_;
  std::shared_ptr<NodeStatus> report_;
  Endpoint endpoint_;
  std::shared_ptr<wire::NodeSurvey> served_ =
      std::make_shared<wire::NodeSurvey>();  // By its services.
  HostedServices services_;
  Mailbox census_;
  Mailbox barrier_;
  Phase phase_ = Phase::gathering;
  ClusterMembership roster_;
  WorkerRegistry directory_;
  std::map<PeerId, Joiner> joiners_;
  // Once running.
  std::optional<RunningJob> job_;
  std::optional<Recovery> recovery_;
  std::optional<TaskQueue> tasks_;
  std::optional<StepCoordinator> steps_;
  std::vector<Request> held_;  // For the catalog, once a load lets go of it.

  std::map<PeerId, std::uint64_t> incarnations_;  // Of the workers that were admitted.
  std::vector<std::pair<NodeId, Status>> dead_;   // Until replaced. The first died first.
  std::set<std::uint32_t> vacant_ranks_;          // Of dead workers.

  FenceList fenced_;  // For shards and workers that join later.
  std::size_t open_fences_ = 0;

  std::set<PeerId> leavers_;  // Workers that may not have heard yet that they have left.
  std::size_t open_shutdowns_ = 0;
  Status outcome_;
};

}  // namespace shardwire
