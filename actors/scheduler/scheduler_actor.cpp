#include "actors/scheduler/scheduler_actor.hpp"

#include "actors/actor/addresses.hpp"
#include "actors/scheduler/barrier_actor.hpp"
#include "actors/scheduler/cluster_monitor_actor.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr Duration shutdown_time = std::chrono::seconds(3);

// Other tags are the rounds', or the catalog's, which count from 1.
constexpr std::uint64_t shutdown_tag = -1;
constexpr std::uint64_t deadline_alarm = 0;  // The others are named by a peer.

}  // namespace

SchedulerActor::SchedulerActor(Context context, Runtime& runtime, const Address& address,
                               JobShape shape, std::shared_ptr<NodeStatus> report)
    : Actor(std::move(context)),
      shape_(shape),
      report_(std::move(report)),
      endpoint_(loop(), *settings().token, self()),
      services_(runtime, loop(), endpoint_, Role::scheduler, served_),
      census_(runtime.spawn<ClusterMonitorActor>(
          loop(), endpoint_, shape, runtime.monitor(Role::scheduler, loop()), served_)),
      barrier_(runtime.spawn<BarrierActor>(loop(), endpoint_, shape, census_)),
      roster_(shape),
      directory_(endpoint_) {
  endpoint_.route(barrier_stream, barrier_);
  endpoint_.route(survey_stream, census_);
  endpoint_.watch_peers(shape.dead_after);
  report_->address = listen(endpoint_, address, settings());
  if (!settings().metrics->empty()) runtime.serve_metrics(census_);
}

void SchedulerActor::on(Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_join_shard() || header.has_join_worker()) return join(request.from, header, true);
  if (phase_ == Phase::running && incarnations_.contains(request.from.peer)) {
    serve_worker(request);
    return advance_tasks();
  }
  endpoint_.reply(request.from, Status(Code::refused, "this node is not in a running job"));
}

void SchedulerActor::on(Reply& reply) {
  if (reply.tag.call == shutdown_tag) {
    if (outcome_.ok()) outcome_ = reply.status;
    --open_shutdowns_;
    finish_if_all_know();
  } else if (phase_ == Phase::running) {
    FanOut::owns(reply) ? job_->rounds.on(reply) : job_->catalog.on(reply);
    advance_tasks();
  }
}

void SchedulerActor::on(PeerLost& lost) {
  leavers_.erase(lost.peer);
  const auto server = roster_.server_rank(lost.peer);
  if (phase_ == Phase::ending) {
    // It may have died before the last worker left, and be the reason why.
    if (server && !shape_.is_standing())
      report_->departed.add(lost.since, fmt::format("server {}", *server));
    return finish_if_all_know();
  }
  if (server) return server_gone(*server, lost);
  if (incarnations_.contains(lost.peer)) return worker_gone(lost);
  // A worker that was never admitted only frees its place.
  joiners_.erase(lost.peer);
  roster_.remove_worker(lost.peer);
  end_if_deserted();
}

void SchedulerActor::on(Alarm& alarm) {
  if (alarm.id != deadline_alarm) return expire_joiner(alarm.id);
  job_->catalog.expire(loop().now());
  tasks_->expire(loop().now());
  steps_->expire(loop().now());
  advance_tasks();
}

void SchedulerActor::on(Stop& stop) {
  if (phase_ != Phase::ending) shut_down(stop.cause);
}

void SchedulerActor::start_running() {
  const auto set_alarm = [this](Time time) { return alarm_at(time, deadline_alarm); };
  job_.emplace(loop(), log(), endpoint_, roster_, census_,
               Catalog(endpoint_, roster_.shards(), set_alarm,
                       [this](std::uint64_t id) { forget_table(id); }));
  tasks_.emplace(*job_, set_alarm);
  steps_.emplace(*job_, set_alarm);
  recovery_.emplace(
      *job_,
      [this](PeerId shard, const Status& cause) {
        server_gone(*roster_.server_rank(shard), {shard, cause, loop().now()});
      },
      [this] {
        log().info("every dead server has been replaced");
        std::erase_if(dead_, [](const auto& it) { return it.first.role == Role::server; });
        admit_joiners();
      });
  phase_ = Phase::running;
}

void SchedulerActor::forget_table(std::uint64_t id) {
  job_->loaded_steps.erase(id);
  job_->step_numbers.erase(id);
  wire::Header news;
  news.set_drop_table(id);
  job_->rounds.start(FanOut::ask_all(roster_.worker_peers(), news), [](FanOut::Replies&) {});
}

void SchedulerActor::serve_worker(Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_leave()) {
    endpoint_.reply(request.from);
    leavers_.insert(request.from.peer);
    const wire::Leave& leave = header.leave();
    const std::string name = to_string(worker_id(*roster_.worker_rank(request.from.peer)));
    const Status cause =
        leave.has_failure() ? within(name + " failed", from_wire(leave.failure())) : Status();
    return worker_gone({request.from.peer, cause, loop().now()}, leave);
  }
  if (header.has_service_call())
    return endpoint_.reply(request.from, HostedServices::no_such_service());
  if (header.has_find_host()) return directory_.find_host(header.find_host(), request.from);
  if (header.has_find_worker()) return directory_.find(header.find_worker(), request.from);
  if (header.has_worker_news()) {  // A post: it can take part in no collective.
    const std::uint32_t rank = *roster_.worker_rank(request.from.peer);
    const Status cause =
        within(to_string(worker_id(rank)), from_wire(header.worker_news().cause()));
    return directory_.on_gone(rank, request.from.peer, cause, {});
  }
  if (header.has_announce()) {
    wire::Addresses offer = header.announce();
    if (const Status reach = complete_offer(request.from.peer, offer); !reach.ok())
      return endpoint_.reply(request.from, reach);
    return directory_.announce(*roster_.worker_rank(request.from.peer), request.from, offer);
  }
  if (header.has_list_dead()) {
    Frame reply;
    wire::NodeIds& ids = *reply.header.mutable_dead();
    for (const auto& [node, cause] : dead_) {
      wire::NodeIds::NodeId& id = *ids.add_nodes();
      id.set_role(static_cast<std::uint32_t>(node.role));
      id.set_rank(node.rank);
    }
    return endpoint_.reply(request.from, std::move(reply));
  }
  if (!steps_->take(request) && !tasks_->take(request)) held_.push_back(std::move(request));
}

void SchedulerActor::advance_tasks() {
  if (phase_ != Phase::running) return;
  steps_->advance();
  tasks_->advance();
  if (tasks_->holds_catalog()) return;
  for (const Request& request : std::exchange(held_, {})) ask_catalog(request);
}

void SchedulerActor::ask_catalog(const Request& request) {
  const wire::Header& header = request.frame.header;
  if (request.from.answer_by < loop().now())
    return endpoint_.reply(request.from, Status(Code::timed_out, "a load did not end in time"));
  if (!job_->outage.ok()) return endpoint_.reply(request.from, job_->outage);
  switch (header.body_case()) {
    case Body::kOpenTable:
      return job_->catalog.open(request.from, header.open_table());
    case Body::kFindTable:
      return job_->catalog.find(request.from, header.find_table());
    case Body::kListTables:
      return job_->catalog.list(request.from);
    case Body::kDropTable:
      return job_->catalog.drop(request.from, header.drop_table());
    default:
      endpoint_.reply(request.from, Status(Code::protocol_error, "it knows no such request"));
  }
}

// An ok cause means that it left.
void SchedulerActor::worker_gone(const PeerLost& gone, const wire::Leave& leave) {
  const std::uint32_t rank = *roster_.worker_rank(gone.peer);
  const std::uint64_t incarnation = incarnations_.extract(gone.peer).mapped();
  roster_.remove_worker(gone.peer);
  note_departure(worker_id(rank), gone);
  const Status cause = gone.cause.ok() ? left_the_job(worker_id(rank)) : gone.cause;
  tell_barrier_and_census(NodeGone{gone.peer, gone.cause});
  if (phase_ == Phase::running) tasks_->on_worker_gone(gone.peer);
  steps_->on_worker_gone(rank, gone.cause, leave.staged());
  advance_tasks();
  if (!shape_.is_standing()) directory_.on_gone(rank, gone.peer, cause, leave);
  if (!gone.cause.ok()) {
    vacant_ranks_.insert(rank);
    if (!shape_.is_standing()) directory_.on_death(rank, incarnation, cause);
    fenced_.add(incarnation);
    wire::Header fence;
    fence.mutable_fence_worker()->set_incarnation(incarnation);
    fence.mutable_fence_worker()->set_rank(rank);
    ++open_fences_;
    job_->rounds.start(FanOut::ask_all(roster_.shards(), fence), [this](FanOut::Replies&) {
      --open_fences_;
      admit_joiners();
      end_if_deserted();
    });
  }
  end_if_deserted();
}

void SchedulerActor::end_if_deserted() {
  if (phase_ != Phase::running || shape_.is_standing() || !incarnations_.empty() ||
      !joiners_.empty())
    return;
  shut_down(dead_.empty() ? Status() : dead_.front().second);
}

void SchedulerActor::server_gone(std::uint32_t rank, const PeerLost& gone) {
  for (const PeerId shard : roster_.remove_server(rank, phase_ != Phase::gathering)) {
    endpoint_.expel(shard, gone.cause);
    tell_barrier_and_census(NodeGone{shard, gone.cause});
  }
  if (phase_ == Phase::gathering) return;
  note_departure({Role::server, static_cast<int>(rank)}, gone);
  recovery_->on_death(rank, gone.cause);
  tasks_->on_server_death(gone.cause);
  advance_tasks();
}

void SchedulerActor::note_departure(const NodeId& node, const PeerLost& gone) {
  const std::string name =
      fmt::format("{} {}", node.role == Role::server ? "server" : "worker", node.rank);
  if (gone.cause.ok()) {
    log().info("{} left", name);
  } else {
    log().warn("{}", gone.cause.message());
    if (std::ranges::count(dead_, node, &decltype(dead_)::value_type::first) == 0)
      dead_.emplace_back(node, gone.cause);
  }
  if (shape_.is_standing()) return;
  report_->departed.add(gone.since, name);
  if (!gone.cause.ok() && !leavers_.contains(gone.peer)) report_->died.add(gone.since, name);
}

void SchedulerActor::shut_down(const Status& cause) {
  phase_ = Phase::ending;
  outcome_ = cause;
  joiners_.clear();
  tell_barrier_and_census(Stop{{Code::closed, "the job has ended"}});
  Outgoing shutdown{.deadline = loop().now() + shutdown_time, .tag = {shutdown_tag}};
  wire::Shutdown& message = *shutdown.frame.header.mutable_shutdown();
  if (!cause.ok()) *message.mutable_cause() = to_wire(cause);
  for (const PeerId shard : roster_.shards()) {
    endpoint_.request(shard, Outgoing(shutdown));
    ++open_shutdowns_;
  }
  finish_if_all_know();
}

void SchedulerActor::finish_if_all_know() {
  if (open_shutdowns_ != 0 || !leavers_.empty()) return;
  endpoint_.close({Code::closed, "the job has ended"});
  report_->end(outcome_);
}

}  // namespace shardwire
