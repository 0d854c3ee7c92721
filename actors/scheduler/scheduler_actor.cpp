#include "actors/scheduler/scheduler_actor.hpp"

#include "actors/addresses.hpp"
#include "actors/monitor/census_actor.hpp"
#include "actors/scheduler/barrier_actor.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

using Body = wire::Header::BodyCase;

constexpr Duration shutdown_time = std::chrono::seconds(3);

// Other tags are the rounds', or the catalog's, which count from 1.
constexpr std::uint64_t shutdown_tag = -1;
constexpr std::uint64_t fence_tag = -2;
constexpr std::uint64_t deadline_alarm = 0;  // The others are named by a peer.

Status too_late() { return {Code::refused, "the job has started without this node"}; }

std::string worker_name(std::uint32_t rank) { return fmt::format("worker {}", rank); }

}  // namespace

SchedulerActor::SchedulerActor(Context context, Runtime& runtime, const Address& address,
                               JobShape shape, std::shared_ptr<Report> report)
    : Actor(std::move(context)),
      shape_(shape),
      report_(std::move(report)),
      endpoint_(loop(), *settings().token, self()),
      services_(runtime, loop(), endpoint_, Role::scheduler, served_),
      census_(runtime.spawn<CensusActor>(loop(), endpoint_, shape,
                                         runtime.monitor(Role::scheduler, loop()), served_)),
      barrier_(runtime.spawn<BarrierActor>(loop(), endpoint_, shape, census_)),
      roster_(shape),
      directory_(endpoint_) {
  endpoint_.route(barrier_stream, barrier_);
  endpoint_.route(survey_stream, census_);
  endpoint_.watch_peers(shape.dead_after);
  report_->address = listen(endpoint_, address, settings());
  if (!settings().metrics->empty()) runtime.serve_metrics(census_);
}

void SchedulerActor::tell_barrier_and_census(const auto& news) const {
  census_.send(std::decay_t<decltype(news)>(news));
  barrier_.send(std::decay_t<decltype(news)>(news));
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
  } else if (reply.tag.call == fence_tag) {
    --open_fences_;
    admit_joiners();
    end_if_deserted();
  } else if (phase_ == Phase::running) {
    Rounds::owns(reply) ? job_->rounds.on(reply) : job_->catalog.on(reply);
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
  if (alarm.id == deadline_alarm) {
    job_->catalog.expire(loop().now());
    tasks_->expire(loop().now());
    stepper_->expire(loop().now());
    return advance_tasks();
  }
  const auto entry = joiners_.extract(alarm.id);
  if (!entry) return;
  const Joiner& joiner = entry.mapped();
  if (joiner.postponed) {
    join(joiner.from, *joiner.postponed, false);
  } else {
    endpoint_.reply(joiner.from, Status(Code::timed_out, why_joiners_wait()));
    roster_.remove_worker(alarm.id);
  }
  end_if_deserted();
}

std::string SchedulerActor::why_joiners_wait() const {
  if (phase_ == Phase::gathering || !roster_.has_all_servers())
    return roster_.missing() + " did not join in time";
  return "a shard did not shut a dead worker out in time";
}

void SchedulerActor::on(Stop& stop) {
  if (phase_ != Phase::ending) shut_down(stop.cause);
}

Status SchedulerActor::complete_offer(PeerId peer, wire::Addresses& offer) {
  if (offer.addresses().empty()) offer.add_addresses();
  std::string& furthest = *offer.mutable_addresses()->rbegin();
  auto address = parse_address(furthest);
  if (!address.ok()) return address.status();
  const Origin origin = endpoint_.describe(peer).origin;
  if (address.value().is_wildcard()) {  // Of its interfaces, the one that routes to the scheduler.
    address.value().host = origin.host;
    furthest = to_string(address.value());
  }
  return roster_.check_reach(origin, address.value());
}

void SchedulerActor::join(const ReturnAddress& from, const wire::Header& request,
                          bool may_postpone) {
  if (joiners_.contains(from.peer))
    return endpoint_.reply(from, Status(Code::protocol_error, "that node has joined already"));
  const Status status = request.has_join_shard() ? join_shard(from, request.join_shard())
                                                 : join_worker(from, request.join_worker());
  if (status.ok()) return admit_joiners();
  if (!may_postpone || !endpoint_.awaits_comeback()) return endpoint_.reply(from, status);
  joiners_[from.peer] = {from, alarm_at(loop().now() + reconnect_time, from.peer), request};
}

Status SchedulerActor::join_shard(const ReturnAddress& from, wire::JoinShard join) {
  if (phase_ == Phase::ending || (phase_ == Phase::running && roster_.has_all_servers()))
    return too_late();
  const Status reach = complete_offer(from.peer, *join.mutable_offer());
  const auto rank = reach.ok() ? roster_.add_shard(from.peer, join) : reach;
  if (!rank.ok()) return rank.status();

  const std::string name = fmt::format("server {} (shard {})", rank.value(), join.index());
  endpoint_.rename(from.peer, name);
  log().info("{} joined, at {}", name, *join.offer().addresses().rbegin());
  const Host shard{Role::server, static_cast<int>(rank.value()), static_cast<int>(join.index())};
  tell_barrier_and_census(NodeAdmitted{from.peer, shard, join.wanted_events()});
  Frame welcome;
  *welcome.header.mutable_roster() = roster_.describe(false);
  welcome.header.mutable_roster()->set_rank(rank.value());
  endpoint_.reply(from, std::move(welcome));
  if (phase_ == Phase::running) recovery_->on_join();
  return {};
}

Status SchedulerActor::join_worker(const ReturnAddress& from, const wire::JoinWorker& join) {
  const auto rank = seat_worker(from.peer, join);
  if (!rank.ok()) return rank.status();
  directory_.note_services(rank.value(), from.peer, join.has_services());
  const std::string name = worker_name(rank.value());
  endpoint_.rename(from.peer, name);
  log().info("{} joined", name);
  if (!shape_.is_standing()) report_->joined.add(loop().now(), name);
  joiners_[from.peer] = {from, alarm_at(from.answer_by, from.peer), {}, join.wanted_events()};
  return {};
}

void SchedulerActor::start_running() {
  const auto set_alarm = [this](Time time) { return alarm_at(time, deadline_alarm); };
  job_.emplace(loop(), log(), endpoint_, roster_, census_,
               Catalog(endpoint_, roster_.shards(), set_alarm));
  tasks_.emplace(*job_, set_alarm);
  stepper_.emplace(*job_, set_alarm);
  recovery_.emplace(
      *job_,
      [this](PeerId shard, const Status& cause) {
        server_gone(*roster_.server_rank(shard), {shard, cause, loop().now()});
      },
      [this] {
        log().info("every dead server has been replaced");
        std::erase_if(dead_, [](const auto& it) { return it.first.starts_with("server"); });
        admit_joiners();
      });
  phase_ = Phase::running;
}

Result<std::uint32_t> SchedulerActor::seat_worker(PeerId peer, wire::JoinWorker join) {
  if (shape_.is_standing() && job_ && !job_->outage.ok()) return job_->outage;
  if (phase_ == Phase::ending) return too_late();
  if (!join.has_rank() && !shape_.is_standing() && join.launched_size() == shape_.workers)
    join.set_rank(join.launched_rank());
  if (phase_ == Phase::running && !shape_.is_standing()) {  // It can only replace a dead one.
    std::set<std::uint32_t> free = vacant_ranks_;
    for (const auto& [other, joiner] : joiners_) {
      if (!joiner.postponed) free.erase(*roster_.worker_rank(other));
    }
    if (free.empty() || (join.has_rank() && !free.contains(join.rank()))) return too_late();
    if (!join.has_rank()) join.set_rank(*free.begin());
  }
  const Status reach = roster_.check_reach(endpoint_.describe(peer).origin, std::nullopt);
  return reach.ok() ? roster_.add_worker(peer, join) : reach;
}

// A replacement waits until no shard will take another write from the worker that it replaces, and
// until no server is missing.
void SchedulerActor::admit_joiners() {
  if (joiners_.empty() || open_fences_ != 0 || (job_ && !job_->outage.ok())) return;
  if (phase_ == Phase::gathering) {
    if (!roster_.complete() || (shape_.is_standing() && roster_.workers().empty())) return;
    start_running();
  }
  Frame welcome;
  *welcome.header.mutable_roster() = roster_.describe(true);
  welcome.header.mutable_roster()->set_is_surveyed(!settings().metrics->empty());
  for (const auto& [table, steps] : job_->loaded_steps)
    *welcome.header.mutable_roster()->mutable_steps()->add_tables() = steps;
  std::erase_if(joiners_, [&](const auto& entry) {
    const auto& [peer, joiner] = entry;
    if (joiner.postponed) return false;
    const std::uint32_t rank = *roster_.worker_rank(peer);
    incarnations_[peer] = endpoint_.describe(peer).incarnation;
    if (vacant_ranks_.erase(rank) != 0) {
      std::erase_if(dead_, [&](const auto& it) { return it.first == worker_name(rank); });
    }
    directory_.on_admitted(rank);
    stepper_->on_admitted(rank);
    *welcome.header.mutable_roster()->mutable_replacements() = directory_.replacements();
    tell_barrier_and_census(NodeAdmitted{peer,
                                         {Role::worker, static_cast<int>(rank)},
                                         joiner.wanted_events,
                                         directory_.replacements()});
    welcome.header.mutable_roster()->set_rank(rank);
    endpoint_.reply(joiner.from, Frame(welcome));
    return true;
  });
}

void SchedulerActor::serve_worker(Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_leave()) {
    endpoint_.reply(request.from);
    leavers_.insert(request.from.peer);
    return worker_gone({request.from.peer, {}, loop().now()}, header.leave());
  }
  if (header.has_service_call())
    return endpoint_.reply(request.from, HostedServices::no_such_service());
  if (header.has_find_host()) return directory_.find_host(header.find_host(), request.from);
  if (header.has_find_worker()) return directory_.find(header.find_worker(), request.from);
  if (header.has_worker_news()) {  // A post: it can take part in no collective.
    const std::uint32_t rank = *roster_.worker_rank(request.from.peer);
    const Status cause = within(worker_name(rank), from_wire(header.worker_news().cause()));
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
    wire::Names& names = *reply.header.mutable_dead();
    for (const auto& [name, cause] : dead_) names.add_names(name);
    return endpoint_.reply(request.from, std::move(reply));
  }
  if (!stepper_->take(request) && !tasks_->take(request)) held_.push_back(std::move(request));
}

void SchedulerActor::advance_tasks() {
  if (phase_ != Phase::running) return;
  stepper_->advance();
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
  note_departure(worker_name(rank), gone);
  const Status cause =
      gone.cause.ok() ? left_the_job({Role::worker, static_cast<int>(rank)}) : gone.cause;
  tell_barrier_and_census(NodeGone{gone.peer, gone.cause});
  if (phase_ == Phase::running) tasks_->on_worker_gone(gone.peer);
  stepper_->on_worker_gone(rank, gone.cause, leave.staged());
  advance_tasks();
  if (!shape_.is_standing()) directory_.on_gone(rank, gone.peer, cause, leave);
  if (!gone.cause.ok()) {
    vacant_ranks_.insert(rank);
    if (!shape_.is_standing()) directory_.on_death(rank, incarnation, cause);
    for (const PeerId shard : roster_.shards()) {
      Outgoing fence{.tag = {fence_tag}};
      fence.frame.header.set_fence_worker(incarnation);
      endpoint_.request(shard, std::move(fence));
      ++open_fences_;
    }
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
  note_departure(fmt::format("server {}", rank), gone);
  recovery_->on_death(rank, gone.cause);
  tasks_->on_server_death(gone.cause);
  advance_tasks();
}

void SchedulerActor::note_departure(const std::string& node, const PeerLost& gone) {
  if (gone.cause.ok()) {
    log().info("{} left", node);
  } else {
    log().warn("{}", gone.cause.message());
    if (std::ranges::count(dead_, node, &decltype(dead_)::value_type::first) == 0)
      dead_.emplace_back(node, gone.cause);
  }
  if (shape_.is_standing()) return;
  report_->departed.add(gone.since, node);
  if (!gone.cause.ok()) report_->died.add(gone.since, node);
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
