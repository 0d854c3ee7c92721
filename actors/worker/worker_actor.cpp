#include "actors/worker/worker_actor.hpp"

#include <malloc.h>

#include <algorithm>

#include "actors/actor/addresses.hpp"
#include "actors/protocol/revisions.hpp"
#include "actors/protocol/streams.hpp"
#include "actors/protocol/table_requests.hpp"
#include "actors/worker/state_transfer.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr std::size_t large_backlog_calls = 4096;
constexpr Duration value_warning_interval = std::chrono::minutes(1);
constexpr Duration ping_time = std::chrono::seconds(20);
constexpr Duration trim_interval = std::chrono::seconds(10);

}  // namespace

WorkerActor::WorkerActor(const Context& context, Runtime& runtime, const Address& scheduler,
                         Shared& shared)
    : Actor(context),
      shared_(shared),
      monitor_(runtime.monitor(Role::worker, loop())),
      scheduler_(
          endpoint_.connect(scheduler, "the scheduler", Channel::DialPolicy::listener_may_be_late)),
      services_(runtime, loop(), peers_.endpoint(), Role::worker) {
  if (scheduler.scheme != "local") check_transport(context);
  shared.collectives = runtime.spawn<CollectiveActor>(loop(), peers_, monitor_);
  shared.wanted_events = monitor_.listen_on(endpoint_);
  shared.has_services = peers_.hosts_services = !services_.empty();
  endpoint_.route(registry_stream, shared.collectives.recipient());
  peers_.endpoint().set_recipient(shared.collectives.recipient());
}

void WorkerActor::on(Submit& submit) {
  if (!stopped_.ok()) return submit.call->end(stopped_);
  const std::uint64_t id = submit.call->id();
  const Call::Kind kind = submit.call->kind();
  OpenCall& open = calls_[id];
  open.call = std::move(submit.call);
  had_large_backlog_ |= calls_.size() >= large_backlog_calls;
  const bool is_synchronous = open.call->is_synchronous;
  if (open.call->writes()) writes_.insert(id);
  if (kind == Call::Kind::save) saves_.insert(id);
  if (kind == Call::Kind::step) steps_.insert(id);
  if (is_synchronous) synchronous_.insert(id);
  const bool is_plain = kind == Call::Kind::read || kind == Call::Kind::write;
  const bool waits_for_nothing = is_plain && !is_synchronous && parked_asynchronous_.empty();
  if (waits_for_nothing || (parked_.empty() && blocker_of(*open.call) == nullptr)) {
    start(open);
  } else {
    parked_.insert(id);
    if (is_plain && (!is_synchronous || open.call->is_mixed)) parked_asynchronous_.insert(id);
    open.deadline = context().at(open.call->deadline(), [this, id] {
      const Call* blocker = blocker_of(*calls_.at(*parked_.begin()).call);
      give_up(id,
              failure(Code::timed_out, "an earlier {} did not end in time", blocker->subject()));
    });
  }
}

void WorkerActor::on_reply(std::uint64_t id, std::size_t part, Reply& reply) {
  OpenCall* open = find(id);
  if (open == nullptr) return;
  open->tickets[part] = {};
  if (open->is_routed && reply.request)
    return router_.resend({id, part}, reply, continuation_of(id, part), *open->call);
  if (open->is_routed) router_.on_reply({id, part});
  if (reply.frame.header.has_timing())
    open->call->phases = Timeline::phases_of(reply.frame.header.timing(), loop().now());
  Status status = std::move(reply.status);
  if (!status.ok()) {
    const bool may_have_applied = open->call->has_effects() &&
                                  (status.may_have_applied() || reply.fate == Reply::Fate::unknown);
    open->may_have_applied |= may_have_applied;
    status = {status.code(), status.message(), may_have_applied};
    const bool goes_on = open->call->goes_on_after(part, status);
    // After a refusal the other parts go on, so that the call can say whether any was applied.
    if (!goes_on && reply.fate != Reply::Fate::answered) return give_up(id, status);
  } else {
    open->may_have_applied = true;
    if (reply.frame.header.has_roster()) status = enter_job(reply.frame.header.roster());
    if (reply.frame.header.has_not_finite() || reply.frame.header.has_clamped())
      warn_of_values(reply.frame.header);
    if (status.ok()) status = open->call->absorb(part, reply.frame);
  }
  reply.frame.parts = {};  // Drop the views now, or the call's slots would count as in use.
  if (open->status.ok()) open->status = std::move(status);
  if (--open->open_parts == 0) {
    finish(*open);
    start_parked();
  }
}

void WorkerActor::warn_of_values(const wire::Header& reply) {
  const std::string& table = reply.has_clamped() ? reply.clamped() : reply.not_finite();
  Time& next =
      next_value_warning_.try_emplace({table, reply.has_clamped()}, Time::min()).first->second;
  if (loop().now() < next) return;
  next = loop().now() + value_warning_interval;
  if (reply.has_clamped())
    return log().warn(
        "table {:?} got values beyond 65504, which fp16 cannot hold, and has clamped "
        "them. Use bf16 or float32 rows, or scale the values down",
        table);
  log().warn(
      "an update of table {:?} had gradients that are NaN or infinite, which spoil its rows for "
      "all workers unless the step is skipped, as shardwire.torch does. If it was not, load a "
      "checkpoint to repair the rows",
      table);
}

void WorkerActor::on(Cancel& cancel) {
  OpenCall* open = find(cancel.call);
  if (open == nullptr) return;
  Call& call = *open->call;
  const bool goes_on = cancel.is_abandoned && (call.writes() || call.kind() == Call::Kind::save);
  if (!goes_on) return give_up(cancel.call, cancel.cause());
  if (!call.copy_input_slice()) return context().defer([this, cancel]() mutable { on(cancel); });
  for (const Ticket& ticket : open->tickets) ticket.revoke_loan();
  call.let_go();
}

void WorkerActor::on(Request& request) {
  const wire::Header& news = request.frame.header;
  if (request.from.peer == scheduler_ && news.has_host_died())
    return peers_.drop(static_cast<int>(news.host_died().rank()),
                       from_wire(news.host_died().cause()));
  if (request.from.peer == scheduler_ && news.has_survey())
    return endpoint_.reply(request.from, Frame{metrics()});
  if (request.from.peer == scheduler_ && news.has_move_state()) return move_state(request);
  if (request.from.peer == scheduler_ && news.has_new_roster()) return adopt_roster(request);
  if (request.from.peer == scheduler_ && news.has_ping_shards()) return ping_shards(request);
  Status status;
  if (request.from.peer != scheduler_) {
    status = unknown_request();
  } else if (news.has_warning()) {
    log().warn("{}", news.warning());
  } else if (news.has_server_died()) {
    links_.forget_server(news.server_died());
  } else if (news.has_new_primaries()) {
    adopt_primaries(news.new_primaries());
  } else if (news.has_resume_steps()) {
    shared_.tables.resume(news.resume_steps());
  } else if (news.has_drop_table()) {
    shared_.tables.forget(news.drop_table());
  }
  endpoint_.reply(request.from, status);
}

void WorkerActor::move_state(const Request& request) {
  const wire::MoveState& order = request.frame.header.move_state();
  const auto find_task = [this, id = order.task()] {
    const OpenCall* open = find(id);
    return open == nullptr ? nullptr : dynamic_cast<TaskCall*>(open->call.get());
  };
  if (find_task() == nullptr || shared_.shards.count() == 0)
    return endpoint_.reply(request.from, Status(Code::cancelled, "its caller gave up"));
  const auto then = [this, find_task, from = request.from](const Status& status,
                                                           std::shared_ptr<UserState> state) {
    if (TaskCall* call = find_task(); call != nullptr && status.ok())
      call->state = std::move(state);
    endpoint_.reply(from, status);
  };
  std::make_shared<StateTransfer>(context(), links_, order, *find_task(), then)->start();
}

void WorkerActor::on(PeerLost& lost) {
  // The calls that need a lost shard fail by themselves.
  if (lost.peer != scheduler_) return links_.on_lost(lost.peer);
  Stop stop{lost.cause};
  on(stop);
}

void WorkerActor::on(LinkChanged& change) {
  monitor_.note(change);
  if (change.new_route) links_.on_new_route(change);
}

void WorkerActor::on(Stop& stop) {
  if (stopped_.ok()) stopped_ = stop.cause;
  shared_.collectives.send(stop);
  // Close first, so that ending one call cannot send a later one that waited for it.
  endpoint_.close(stopped_);
  peers_.endpoint().close(stopped_);
  while (!calls_.empty()) give_up(calls_.rbegin()->first, stopped_);
}

WorkerActor::OpenCall* WorkerActor::find(std::uint64_t id) {
  const auto found = calls_.find(id);
  return found == calls_.end() ? nullptr : &found->second;
}

// `on(Submit)` skips this for calls on asynchronous tables, unless one of those is parked.
const Call* WorkerActor::blocker_of(const Call& call) const {
  const auto oldest = [&](const auto& ids) {
    return ids.empty() || *ids.begin() >= call.id() ? nullptr : calls_.at(*ids.begin()).call.get();
  };
  if (call.kind() == Call::Kind::read || call.kind() == Call::Kind::write) return oldest(steps_);
  if (const Call* write = oldest(writes_)) return write;
  const bool is_step = call.kind() == Call::Kind::step;
  if (const Call* synchronous = is_step ? oldest(synchronous_) : nullptr) return synchronous;
  return is_step || call.kind() == Call::Kind::after_writes ? oldest(saves_) : nullptr;
}

void WorkerActor::start(OpenCall& open) {
  auto parts = open.call->take_parts();
  const Call::Kind kind = open.call->kind();
  if (open.status.ok() && (kind == Call::Kind::save || kind == Call::Kind::step))
    open.status = open.call->take_unseen_failure();
  if (parts.empty() || !open.status.ok()) return finish(open);
  open.open_parts = parts.size();
  open.tickets.resize(parts.size());
  const std::uint64_t id = open.call->id();
  for (std::size_t index = 0; index < parts.size(); ++index) {
    Part& part = parts[index];
    Outgoing& request = part.request;
    if (reports_metrics_ && request.frame.header.has_leave())
      endpoint_.post(scheduler_, metrics_stream, metrics());
    if (open.call->priority != 0) request.frame.header.set_priority(open.call->priority);
    if (!settings().timeline->empty()) request.frame.header.mutable_timing();
    request.deadline = open.call->deadline();
    request.then = continuation_of(id, index);
    if (part.shard == Part::scheduler) {
      open.tickets[index] = endpoint_.request(scheduler_, std::move(request));
    } else if (part.shard >= Part::first_worker) {
      send_to_worker(static_cast<int>(part.shard - Part::first_worker), id, index,
                     std::move(request));
    } else if (routing_epoch_of(request.frame.header) != 0) {
      open.is_routed = true;
      open.tickets[index] = router_.send({id, index}, std::move(part), *open.call);
    } else {
      open.tickets[index] = links_.send(part.shard, std::move(request));
    }
  }
}

Continuation WorkerActor::continuation_of(std::uint64_t id, std::size_t part) {
  return context().then([this, id, part](Reply& reply) { on_reply(id, part, reply); });
}

void WorkerActor::send_to_worker(int rank, std::uint64_t id, std::size_t part, Outgoing&& request) {
  const Time deadline = request.deadline;
  peers_.connect_for_service(
      rank, deadline,
      [this, id, part, request = std::move(request)](const Result<PeerId>& peer) mutable {
        if (!peer.ok()) return request.then.fail(Reply::Fate::unsent, peer.status());
        if (OpenCall* open = find(id))
          open->tickets[part] = peers_.endpoint().request(peer.value(), std::move(request));
      });
}

// A cancellation is sent where its call was in the order. If it overtook an earlier entry to the
// same barrier, it would fail the wrong round.
void WorkerActor::start_parked() {
  while (true) {
    if (!cancellations_.empty() &&
        (parked_.empty() || cancellations_.begin()->first < *parked_.begin())) {
      endpoint_.request(scheduler_,
                        {{std::move(cancellations_.extract(cancellations_.begin()).mapped())}});
    } else if (!parked_.empty() && blocker_of(*calls_.at(*parked_.begin()).call) == nullptr) {
      OpenCall& open = calls_.at(parked_.extract(parked_.begin()).value());
      open.deadline = {};
      parked_asynchronous_.erase(open.call->id());
      start(open);
    } else {
      return;
    }
  }
}

void WorkerActor::give_up(std::uint64_t id, const Status& cause) {
  OpenCall* open = find(id);
  if (open == nullptr) return;
  if (auto cancellation = open->call->cancellation(cause, !parked_.contains(id)))
    cancellations_.emplace(id, std::move(*cancellation));
  for (const Ticket& ticket : open->tickets) open->may_have_applied |= ticket.withdraw();
  if (open->is_routed) {
    const auto sent = std::ranges::count_if(
        open->tickets, [](const Ticket& ticket) { return ticket.issuer != nullptr; });
    open->may_have_applied |= router_.withdraw(id, sent);
  }
  if (open->status.ok()) open->status = cause;
  end(*open);
  start_parked();
}

// Fills the caller's output, one slice per message, and then ends the call.
void WorkerActor::finish(OpenCall& open) {
  try {
    if (open.status.ok() && !open.call->finish_slice()) {
      return context().defer([this, id = open.call->id()] {
        OpenCall* unfinished = find(id);
        if (unfinished == nullptr) return;
        if (loop().now() >= unfinished->call->deadline())
          unfinished->status = {Code::timed_out, "this worker did not fill the output in time"};
        finish(*unfinished);
        start_parked();
      });
    }
  } catch (const std::bad_alloc& error) {
    open.status = failure_from(error);
  }
  end(open);
}

// malloc never returns small freed blocks by itself, and a large backlog of calls leaves millions.
// Returning them costs page faults at the next backlog, so this is done rarely.
void WorkerActor::trim_heap() {
  if (loop().now() < next_trim_) return;
  next_trim_ = loop().now() + trim_interval;
  had_large_backlog_ = false;
  malloc_trim(0);
}

void WorkerActor::end(OpenCall& open) {
  const std::shared_ptr<Call> call = std::move(open.call);
  Status status = std::move(open.status);
  if (!status.ok() && call->has_effects()) {
    status = {status.code(), status.message(), open.may_have_applied || status.may_have_applied()};
  }
  calls_.erase(call->id());
  if (call->writes()) writes_.erase(call->id());
  if (call->is_synchronous) synchronous_.erase(call->id());
  if (!parked_.empty() && parked_.erase(call->id()) != 0) parked_asynchronous_.erase(call->id());
  if (call->kind() == Call::Kind::save) saves_.erase(call->id());
  if (call->kind() == Call::Kind::step) {
    steps_.erase(call->id());
    // The calls behind a failed step fail too. They would read stale rows or add to the wrong step.
    for (auto it = synchronous_.upper_bound(call->id()); !status.ok() && it != synchronous_.end();
         ++it)
      calls_.at(*it).status =
          failure(status.code(), "the step before failed: {}", status.message());
  }
  if (had_large_backlog_ && calls_.empty()) trim_heap();
  call->end(std::move(status));
}

Status WorkerActor::enter_job(const wire::Roster& roster) {
  if (links_.has_roster()) return {Code::protocol_error, "the scheduler sent a second welcome"};
  if (Status status = check_is_up_to_date(endpoint_.describe(scheduler_)); !status.ok())
    return status;
  reports_metrics_ = roster.is_surveyed();
  for (const std::uint64_t incarnation : roster.fenced()) peers_.endpoint().fence(incarnation);
  if (shared_.has_services) shared_.collectives.send(StartListening{});
  shared_.tables.enter_job(roster, loop().random());
  endpoint_.redial_stalled_links(endpoint_.describe(scheduler_).silence_limit);
  const bool is_outdated =
      early_roster_ && early_roster_->routing_epoch() >= roster.routing_epoch();
  wire::Roster newest = is_outdated ? *early_roster_ : roster;
  for (const auto& [shard, primary] : std::exchange(early_primaries_, {}))
    *newest.mutable_primaries()->add_primaries() = primary;
  links_.set_rank(cluster_rank_in(roster));
  Status status = links_.adopt(newest);
  if (links_.has_roster()) router_.on_roster([] {});
  return status;
}

void WorkerActor::adopt_roster(const Request& request) {
  const wire::Roster& roster = request.frame.header.new_roster();
  if (!links_.has_roster()) {
    early_roster_ = roster;
    return endpoint_.reply(request.from);
  }
  const Status status = links_.adopt(roster);
  if (!status.ok()) log().warn("cannot use a new server: {}", status.message());
  router_.on_roster([this, from = request.from, status] { endpoint_.reply(from, status); });
}

void WorkerActor::adopt_primaries(const wire::Primaries& primaries) {
  if (links_.has_roster()) return links_.adopt(primaries);
  for (const auto& primary : primaries.primaries()) early_primaries_[primary.shard()] = primary;
}

void WorkerActor::ping_shards(const Request& request) {
  const auto pings = pings_.emplace(pings_.end());
  *pings = FanOut(context(), [this, pings, from = request.from](FanOut::Answers& answers) {
    endpoint_.reply(from, first_failure(answers));
    pings_.erase(pings);
  });
  wire::Header ping;
  ping.mutable_ping();
  for (const wire::Roster::Shard& shard : request.frame.header.ping_shards().shards()) {
    const Result<PeerId> peer = links_.connect(shard);
    if (!peer.ok()) return pings->add(0).fail(Reply::Fate::unsent, peer.status());
    pings->send(endpoint_, peer.value(), ping, loop().now() + ping_time);
  }
}

wire::Header WorkerActor::metrics() {
  wire::Header header;
  NodeMetrics& all = *header.mutable_node_survey() = metrics_of({&endpoint_, &peers_.endpoint()});
  all.MergeFrom(*services_.metrics());
  monitor_.add_to(all);
  shared_.calls.add_to(all);
  return header;
}

}  // namespace shardwire
