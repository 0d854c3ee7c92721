#include "actors/scheduler/scheduler_actor.hpp"

#include "actors/actor/addresses.hpp"
#include "actors/protocol/mirror_requests.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr Duration shutdown_time = std::chrono::seconds(3);

}  // namespace

SchedulerActor::SchedulerActor(const Context& context, Runtime& runtime, const Address& address,
                               JobShape shape, std::shared_ptr<NodeStatus> status)
    : Actor(context),
      status_(std::move(status)),
      state_(this->context(), shape, runtime.monitor(Role::scheduler, loop())),
      services_(runtime, loop(), state_.endpoint, Role::scheduler),
      cluster_monitor_(runtime.spawn<ClusterMonitorActor>(loop(), state_, services_.metrics())),
      barriers_(runtime.spawn<BarrierActor>(loop(), state_)),
      recovery_(state_, catalog_, [this](PeerId shard, const Status& cause) {
        remove_server(shard, cause, loop().now());
      }) {
  state_.endpoint.route(metrics_stream, cluster_monitor_.recipient());
  state_.endpoint.admit_mirrors(*settings().read_token, is_mirrors_request_to_scheduler);
  state_.endpoint.watch_peers(shape.dead_after);
  status_->address = listen(state_.endpoint, address, settings());
  if (state_.decisions.is_on() && !services_.empty())
    log().warn(
        "the state folder does not hold the state of the scheduler's services, which start afresh "
        "at a restart");
  if (state_.decisions.restarts() != 0) resume_job();
  if (settings().metrics->empty()) return;
  runtime.serve_metrics([monitor = cluster_monitor_] {
    auto result = std::make_shared<std::promise<MetricsSnapshot>>();
    std::future<MetricsSnapshot> snapshot = result->get_future();
    monitor.send(TakeSnapshot{std::move(result)});
    return snapshot.get();
  });
}

void SchedulerActor::resume_job() {
  log().info("going on with the job in {:?}", *settings().state_dir);
  for (const PeerId peer : state_.decisions.restored_peers()) {
    const Member* member = state_.members.find(peer);
    if (member != nullptr && !member->is_active()) leaving_.insert(peer);
  }
  was_ending_ = state_.is_ending;
  if (was_ending_) shut_down(state_.outcome);
}

void SchedulerActor::on(Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_join_shard() || header.has_join_worker()) return absent_.join(request);
  if (header.has_locate_table()) return catalog_.locate(request);
  if (header.has_drain_server()) return resizer_.drain(request);
  if (header.has_save_cluster()) return automatic_saves_.save(request);
  if (header.has_stop_cluster()) return stop_cluster(request);
  Member* sender = state_.members.active(request.from.peer);
  if (header.has_copy_report()) {  // A post, which needs no reply.
    if (sender != nullptr && !state_.is_ending)
      replicator_.on_report(sender->peer, header.copy_report());
    return;
  }
  // Barrier requests pass through here, so that the barrier actor gets them in order with NodeGone.
  if (sender != nullptr && sender->node.shard == 0 &&
      (header.has_enter_barrier() || header.has_abort_barrier()))
    return barriers_.send(BarrierRequest{sender->node, std::move(request), nullptr,
                                         sender->name_space, sender->team_ranks});
  if (sender != nullptr && sender->node.role == Role::worker && !state_.is_ending)
    return serve_worker(*sender, request);
  state_.endpoint.reply(request.from, Status(Code::refused, "this node is not in a running job"));
}

void SchedulerActor::serve_worker(Member& worker, Request& request) {
  const wire::Header& header = request.frame.header;
  Team& team = teams_.of(worker);
  switch (header.body_case()) {
    case Body::kOpenTable:
    case Body::kFindTable:
    case Body::kListTables:
    case Body::kDropTable:
    case Body::kReplaceTable:
    case Body::kListNamespaces:
    case Body::kDropNamespace:
      return catalog_.add(worker.name_space, std::move(request));
    case Body::kStep:
      return team.steps.enter(worker.node, request);
    case Body::kMeasureStaged:
      return team.norms.enter(worker.node, request);
    case Body::kSave:
      return tasks_.add(make_save_task(state_, catalog_, {request, worker.team_name()}));
    case Body::kLoad:
      return tasks_.add(make_load_task(state_, catalog_, {request, worker.team_name()}));
    case Body::kAcceptLoss:
      return tasks_.add(make_loss_task(state_, catalog_, {request, worker.team_name()}));
    case Body::kGiveUpStep:
    case Body::kGiveUpTask:
      return state_.held.cancel(request);
    case Body::kAnnounce:
      return announce(worker, request);
    case Body::kFindWorker:
      return team.registry.find(header.find_worker(), request);
    case Body::kFindHost:
      return team.registry.find_host(header.find_host(), request);
    case Body::kWorkerNews:  // A post, which needs no reply.
      worker.collective_failure = within(worker.name(), from_wire(header.worker_news().cause()));
      return team.registry.on_change(worker);
    case Body::kListDead:
      return list_dead(worker, request.from);
    case Body::kLeave:
      return leave(worker, request);
    case Body::kServiceCall:
      return state_.endpoint.reply(request.from, HostedServices::no_such_service());
    default:
      return state_.endpoint.reply(request.from, unknown_request());
  }
}

void SchedulerActor::on(PeerLost& lost) {
  leaving_.erase(lost.peer);
  admission_.forget(lost.peer);
  Member* member = state_.members.active(lost.peer);
  if (member == nullptr) return;
  const bool is_server = member->node.role == Role::server;
  if (!state_.is_ending)
    return is_server ? remove_server(lost.peer, lost.cause, lost.since)
                     : remove_worker(*member, lost.cause, lost.since);
  // The server may have died before the last worker left, and be the reason why it left.
  if (is_server && !state_.members.shape().is_standing())
    status_->departed.add(lost.since, node_name(member->node));
}

void SchedulerActor::on(LinkChanged& change) {
  state_.monitor.note(change);
  replicator_.on(change);
  if (change.state == LinkChanged::State::up) absent_.on_link_up(change.peer);
  const Member* member = state_.members.active(change.peer);
  if (member == nullptr || member->node.shard != 0 || state_.is_ending) return;
  if (change.state == LinkChanged::State::silent || change.state == LinkChanged::State::broken)
    state_.publish(NodeSuspected{member->node, change.cause});
}

void SchedulerActor::on(EnterBarrier& own) {
  Request request{{.answer_by = own.deadline}, {}, nullptr};
  *request.frame.header.mutable_enter_barrier() = std::move(own.entry);
  barriers_.send(BarrierRequest{{Role::scheduler}, std::move(request), std::move(own.outcome)});
}

void SchedulerActor::on(Stop& stop) {
  if (state_.decisions.is_on() && !stop.cause.ok()) return abandon(stop.cause);
  if (state_.is_ending) return;
  if (!stop.cause.ok() || std::exchange(was_told_to_stop_, true)) return shut_down(stop.cause);
  stop_after_saving([this](const Status& saved) {
    if (!saved.ok()) log().error("{}. Ask again to stop without it", saved.message());
  });
}

void SchedulerActor::advance() {
  if (state_.is_ending) return finish_shutdown();
  // Steps come first. One that a worker's death has interrupted must fail even if a replacement for
  // that worker is already waiting.
  teams_.advance(!resizer_.pauses_steps() && !tasks_.pauses_steps());
  if (!state_.members.shape().is_replicated()) recovery_.advance();
  admission_.make_way();
  automatic_saves_.advance(!resizer_.is_moving());
  const Status absence = absent_.delay_for_workers();
  admission_.advance(absence.ok() ? automatic_saves_.delay_for_workers(absent_.absent_workers())
                                  : absence);
  replicator_.advance(tasks_.is_empty() && !resizer_.is_moving());
  // Tasks and changes of the catalog run between moves.
  if (!resizer_.is_moving()) {
    tasks_.advance();
    if (!tasks_.locks_catalog()) catalog_.advance();
  }
  resizer_.advance(tasks_.is_empty() && catalog_.is_idle(), teams_.are_steps_idle());

  const ClusterMembership& members = state_.members;
  if (members.has_started() && !members.shape().is_standing() && members.active_workers() == 0 &&
      !admission_.has_applicants() && !absent_.may_have_applicants())
    shut_down(members.first_failure());
}

void SchedulerActor::announce(Member& worker, const Request& request) {
  wire::Addresses addresses = request.frame.header.announce();
  const Status status = admission_.complete_addresses(worker.peer, addresses);
  if (!status.ok()) return state_.endpoint.reply(request.from, status);
  teams_.of(worker).registry.announce(worker, request.from, std::move(addresses));
}

void SchedulerActor::list_dead(const Member& worker, const ReturnAddress& from) {
  const JobShape team = state_.members.shape_for(worker);
  Frame reply;
  wire::NodeIds& ids = *reply.header.mutable_dead();
  for (const auto& [node, cause] : state_.members.deaths()) {
    if (!team.has(node)) continue;
    wire::NodeIds::NodeId& id = *ids.add_nodes();
    id.set_role(static_cast<std::uint32_t>(node.role));
    id.set_rank(node.rank - (node.role == Role::worker ? team.first_worker : 0));
  }
  state_.endpoint.reply(from, std::move(reply));
}

// A worker that leaves with a failure counts as dead.
void SchedulerActor::leave(Member& worker, const Request& request) {
  state_.endpoint.reply(request.from);
  leaving_.insert(worker.peer);
  worker.leave = request.frame.header.leave();
  const Status cause = worker.leave.has_failure()
                           ? within(worker.name() + " failed", from_wire(worker.leave.failure()))
                           : Status();
  remove_worker(worker, cause, loop().now());
}

void SchedulerActor::remove_worker(Member& worker, const Status& cause, Time since) {
  record_departure(worker.node, cause, since, !leaving_.contains(worker.peer));
  remove_member(worker, cause);
  tasks_.on_worker_gone(worker.peer);
  teams_.on_worker_gone(worker);
  if (cause.ok()) return;
  resizer_.on_worker_death();
  admission_.fence_worker(worker);
}

void SchedulerActor::dismiss_worker(Member& worker, const Status& cause) {
  state_.endpoint.expel(worker.peer, cause);
  state_.endpoint.fence(worker.incarnation);
  remove_worker(worker, within(worker.name(), cause), loop().now());
}

// A server dies as a whole, so its other shards are expelled too.
void SchedulerActor::remove_server(PeerId shard, const Status& cause, Time since) {
  const int rank = state_.members.find(shard)->node.rank;
  if (!state_.members.needed_servers().contains(rank)) return release_server(rank, cause);
  for (const PeerId peer : state_.members.peers(Role::server, rank)) {
    state_.endpoint.expel(peer, cause);
    remove_member(*state_.members.find(peer), cause);
  }
  replicator_.on_server_gone(rank, cause);
  resizer_.on_server_gone(rank, cause, true);
  if (!state_.members.has_started()) return;
  record_departure({Role::server, rank}, cause, since, true);
  state_.tell_of_departure(rank, cause);
  if (state_.members.shape().is_replicated()) return;
  for (const NodeId& owner : state_.members.owners()) {
    if (owner.rank == rank) state_.lost_shards.insert(owner);
  }
  recovery_.on_server_death();
  tasks_.on_server_death(cause);
}

void SchedulerActor::on_new_primary(const NodeId& shard, const Status& loss) {
  resizer_.on_new_primary(shard);
  if (!state_.members.owns_rows(shard)) return;
  if (!loss.ok()) state_.lost_shards.insert(shard);
  loss.ok() ? tasks_.on_new_primary(shard_id(shard)) : tasks_.on_server_death(loss);
}

void SchedulerActor::release_server(int rank, const Status& cause) {
  const NodeId node{Role::server, rank};
  const Status departure = failure(Code::unreachable, "{} has left the job", node_name(node));
  for (const PeerId peer : state_.members.peers(Role::server, rank)) {
    Member& shard = *state_.members.find(peer);
    state_.endpoint.expel(peer, cause.ok() ? departure : cause);
    state_.members.remove(shard, {});
    if (shard.node.shard != 0) continue;
    state_.publish(NodeLeft{node, cause});
    if (std::cmp_less(rank, state_.members.shape().servers))
      barriers_.send(NodeGone{node, peer, departure});
  }
  cause.ok() ? log().info("server {} is drained, and has left", rank)
             : log().warn("{}", cause.message());
  replicator_.on_server_gone(rank, cause);
  state_.tell_of_departure(rank, departure);
  resizer_.on_server_gone(rank, cause, false);
}

void SchedulerActor::remove_member(Member& member, const Status& cause) {
  state_.members.remove(member, cause);
  if (member.node.shard != 0) return;
  state_.publish(NodeLeft{member.node, cause});
  barriers_.send(NodeGone{member.node, member.peer, member.cause});
}

void SchedulerActor::record_departure(const NodeId& node, const Status& cause, Time since,
                                      bool has_crashed) {
  const std::string name = node_name(node);
  cause.ok() ? log().info("{} left", name) : log().warn("{}", cause.message());
  if (state_.members.shape().is_standing()) return;
  status_->departed.add(since, name);
  if (has_crashed) status_->died.add(since, name);
}

void SchedulerActor::stop_cluster(const Request& request) {
  const auto answer = [this, from = request.from](const Status& saved) {
    state_.endpoint.reply(from, saved);
  };
  if (request.frame.header.stop_cluster() && !state_.is_ending) return stop_after_saving(answer);
  answer({});
  if (!state_.is_ending) shut_down({});
}

// The workers go first, so that the save has every write that was acknowledged.
void SchedulerActor::stop_after_saving(const std::function<void(const Status&)>& then) {
  if (!automatic_saves_.has_anything_to_save()) {
    then({});
    return shut_down({});
  }
  for (const PeerId peer : state_.members.peers(Role::worker))
    dismiss_worker(*state_.members.find(peer), {Code::closed, "the cluster is being stopped"});
  automatic_saves_.save_before_stop([this, then](const Status& saved) {
    then(within("the cluster goes on, since its last save failed", saved));
    if (saved.ok() && !state_.is_ending) shut_down({});
  });
}

void SchedulerActor::shut_down(const Status& cause) {
  state_.is_ending = true;
  state_.outcome = cause;
  resizer_.stop();
  replicator_.stop();
  cluster_monitor_.send(Stop{job_has_ended()});
  barriers_.send(Stop{job_has_ended()});
  wire::Header request;
  wire::Shutdown& shutdown = *request.mutable_shutdown();
  if (!cause.ok()) *shutdown.mutable_cause() = to_wire(cause);
  shutdown_ = FanOut(context(), [this](FanOut::Answers& answers) {
    if (state_.outcome.ok() && !state_.members.shape().is_replicated() && !was_ending_)
      state_.outcome = first_failure(answers);
  });
  for (const PeerId shard : state_.members.peers(Role::server))
    shutdown_.send(state_.endpoint, shard, request, loop().now() + shutdown_time);
}

// Ends the scheduler once the shards have answered, and the workers have disconnected.
void SchedulerActor::finish_shutdown() {
  if (shutdown_.is_open() || !leaving_.empty() || status_->ended() || !state_.decisions.end())
    return;
  state_.decisions.close();
  state_.endpoint.close(job_has_ended());
  status_->end(state_.outcome);
}

void SchedulerActor::abandon(const Status& cause) {
  state_.is_ending = true;
  state_.decisions.close();
  state_.endpoint.close(cause, {});
  replicator_.stop();
  cluster_monitor_.send(Stop{cause});
  barriers_.send(Stop{job_has_ended()});
  status_->end(cause);
}

}  // namespace shardwire
