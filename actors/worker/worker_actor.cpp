#include "actors/worker/worker_actor.hpp"

#include <malloc.h>

#include <algorithm>

#include "actors/actor/addresses.hpp"
#include "actors/collective/collective_actor.hpp"
#include "actors/protocol/streams.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr std::size_t large_backlog_calls = 4096;
constexpr Duration trim_interval = std::chrono::seconds(10);

}  // namespace

WorkerActor::WorkerActor(Context context, Runtime& runtime, const Address& scheduler,
                         Findings& findings)
    : Actor(std::move(context)),
      monitor_(runtime.monitor(Role::worker, loop())),
      endpoint_(loop(), *settings().token, self()),
      scheduler_(
          endpoint_.connect(scheduler, "the scheduler", Channel::Patience::listener_may_be_late)),
      hosts_(this->context(), endpoint_, scheduler_),
      findings_(findings) {
  if (scheduler.scheme != "local") check_transport(this->context());
  findings.collectives =
      runtime.spawn<CollectiveActor>(loop(), runtime, endpoint_, scheduler_, served_);
  findings.wanted_events = monitor_.listen_on(endpoint_);
  endpoint_.route(directory_stream, *findings.collectives);
}

void WorkerActor::on(Submit& submit) {
  if (!stopped_.ok()) return submit.call->end(stopped_);
  const std::uint64_t id = submit.call->id();
  const Call::Kind kind = submit.call->kind();
  Active& active = calls_[id];
  active.call = std::move(submit.call);
  had_large_backlog_ |= calls_.size() >= large_backlog_calls;
  const bool is_synchronous = active.call->is_synchronous;
  if (active.call->writes()) writes_.insert(id);
  if (kind == Call::Kind::save) saves_.insert(id);
  if (kind == Call::Kind::step) steps_.insert(id);
  if (is_synchronous) synchronous_.insert(id);
  const bool is_plain = kind == Call::Kind::read || kind == Call::Kind::write;
  const bool waits_for_nothing = is_plain && !is_synchronous && overtaken_by_none_.empty();
  if (waits_for_nothing || (parked_.empty() && blocker_of(*active.call) == nullptr)) {
    start(active);
  } else {
    parked_.insert(id);
    if (is_plain && (!is_synchronous || active.call->is_mixed)) overtaken_by_none_.insert(id);
    active.deadline = alarm_at(active.call->deadline(), id);
  }
}

void WorkerActor::on(Reply& reply) {
  if (WorkerHosts::owns(reply))
    return hosts_.on(reply, std::bind_front(&WorkerActor::send_late, this));
  Active* active = find(reply.tag.call);
  if (active == nullptr) return;
  active->tickets[reply.tag.part].reset();
  Status status = std::move(reply.status);
  if (!status.ok()) {
    const bool may_have_applied = active->call->changes_things() &&
                                  (status.may_have_applied() || reply.fate == Reply::Fate::unknown);
    active->may_have_applied |= may_have_applied;
    status = {status.code(), status.message(), may_have_applied};
    const bool goes_on = active->call->goes_on_after(reply.tag.part, status);
    // After a refusal the other parts go on, so that the call can say whether any was applied.
    if (!goes_on && reply.fate != Reply::Fate::answered) return give_up(reply.tag.call, status);
  } else {
    active->may_have_applied = true;
    if (reply.frame.header.has_roster()) status = enter_job(reply.frame.header.roster());
    if (status.ok()) status = active->call->absorb(reply.tag.part, reply.frame);
  }
  reply.frame.parts = {};  // Or the call would find its slots still in use.
  if (active->status.ok()) active->status = std::move(status);
  if (--active->open_parts == 0) {
    finish(*active);
    start_parked();
  }
}

void WorkerActor::on(Cancel& cancel) {
  give_up(cancel.call, {Code::cancelled, "the call was cancelled"});
}

void WorkerActor::on(Abandon& abandon) {
  Active* active = find(abandon.call);
  if (active == nullptr) return;
  if (!active->call->writes() && active->call->kind() != Call::Kind::save) {
    return give_up(abandon.call, {Code::cancelled, "the call's Rpc was destroyed"});
  }
  if (!active->call->copy_input_slice()) return self().send(Abandon{abandon.call});
  for (const auto& ticket : active->tickets) {
    if (ticket) endpoint_.revoke_loan(*ticket);
  }
  active->call->let_go();
}

void WorkerActor::on(Alarm& alarm) {
  if (Active* active = find(alarm.id); active != nullptr && active->is_finishing) {
    if (loop().now() >= active->call->deadline())
      active->status = {Code::timed_out, "this worker did not fill the output in time"};
    finish(*active);
    return start_parked();
  }
  if (!parked_.contains(alarm.id)) return;
  const Call* blocker = blocker_of(*calls_.at(*parked_.begin()).call);
  give_up(alarm.id, {Code::timed_out, "an earlier " + blocker->subject() + " did not end in time"});
}

void WorkerActor::on(Request& request) {
  const wire::Header& news = request.frame.header;
  if (request.from.peer == scheduler_ && news.has_host_died()) return hosts_.on(news.host_died());
  if (request.from.peer == scheduler_ && news.has_survey())
    return endpoint_.reply(request.from, survey());
  Status status;
  if (request.from.peer != scheduler_) {
    status = {Code::protocol_error, "a worker knows no such request"};
  } else if (news.has_server_died()) {
    forget_server(news.server_died());
  } else if (news.has_resume_steps()) {
    findings_.tables.resume(news.resume_steps());
  } else if (news.has_drop_table()) {
    findings_.tables.forget(news.drop_table());
  } else if (news.has_servers_replaced() && !shards_.empty()) {
    status = connect_to_shards(news.servers_replaced());
    if (!status.ok()) log().warn("cannot use a replacement server: {}", status.message());
  }
  endpoint_.reply(request.from, status);
}

void WorkerActor::on(PeerLost& lost) {
  hosts_.on(lost);
  if (lost.peer != scheduler_) return;  // Calls that need another peer find out by themselves.
  findings_.collectives->send(Stop{lost.cause});
  Stop stop{lost.cause};
  on(stop);
}

void WorkerActor::on(LinkChosen& choice) {
  const auto shard = std::ranges::find(shards_, choice.peer, &Shard::peer);
  if (shard == shards_.end()) return;
  findings_.sharing[shard - shards_.begin()] = endpoint_.describe(choice.peer).sharing;
  log_choice(choice, log());
}

void WorkerActor::on(Stop& stop) {
  if (stopped_.ok()) stopped_ = stop.cause;
  endpoint_.close(stopped_);  // First, so that ending one call sends nothing for another.
  while (!calls_.empty()) give_up(calls_.rbegin()->first, stopped_);
}

WorkerActor::Active* WorkerActor::find(std::uint64_t id) {
  const auto found = calls_.find(id);
  return found == calls_.end() ? nullptr : &found->second;
}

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

void WorkerActor::start(Active& active) {
  auto parts = active.call->take_parts();
  const Call::Kind kind = active.call->kind();
  if (active.status.ok() && (kind == Call::Kind::save || kind == Call::Kind::step))
    active.status = active.call->take_unseen_failure();
  if (parts.empty() || !active.status.ok()) return finish(active);
  active.open_parts = parts.size();
  active.tickets.reserve(parts.size());
  for (Part& part : parts) {
    if (is_surveyed_ && part.request.frame.header.has_leave()) {
      Outgoing last{survey()};
      last.frame.header.set_stream(survey_stream);
      last.frame.header.set_is_post(true);
      endpoint_.request(scheduler_, std::move(last));
    }
    if (active.call->priority != 0) part.request.frame.header.set_priority(active.call->priority);
    part.request.deadline = active.call->deadline();
    part.request.tag = {active.call->id(), active.tickets.size()};
    const bool is_for_worker = part.shard >= Part::first_worker && part.shard != Part::scheduler;
    active.tickets.push_back(
        is_for_worker ? hosts_.request(static_cast<std::uint32_t>(part.shard - Part::first_worker),
                                       std::move(part.request))
                      : endpoint_.request(peer_for(part), std::move(part.request)));
  }
}

void WorkerActor::send_late(PeerId peer, Outgoing&& request) {
  const Tag tag = request.tag;
  if (Active* active = find(tag.call))
    active->tickets[tag.part] = endpoint_.request(peer, std::move(request));
}

// A retraction keeps its call's place, or it would fail another call's generation.
void WorkerActor::start_parked() {
  while (true) {
    if (!retractions_.empty() &&
        (parked_.empty() || retractions_.begin()->first < *parked_.begin())) {
      endpoint_.request(scheduler_,
                        {.frame = std::move(retractions_.extract(retractions_.begin()).mapped())});
    } else if (!parked_.empty() && blocker_of(*calls_.at(*parked_.begin()).call) == nullptr) {
      Active& active = calls_.at(parked_.extract(parked_.begin()).value());
      active.deadline = {};
      overtaken_by_none_.erase(active.call->id());
      start(active);
    } else {
      return;
    }
  }
}

void WorkerActor::give_up(std::uint64_t id, const Status& cause) {
  Active* active = find(id);
  if (active == nullptr) return;
  if (auto retraction = active->call->retraction(cause, !parked_.contains(id))) {
    retractions_.emplace(id, std::move(*retraction));
  }
  for (const auto& ticket : active->tickets) {
    if (ticket && endpoint_.withdraw(*ticket)) active->may_have_applied = true;
  }
  if (active->status.ok()) active->status = cause;
  end(*active);
  start_parked();
}

void WorkerActor::finish(Active& active) {
  try {
    active.is_finishing = active.status.ok() && !active.call->finish_slice();
  } catch (const std::bad_alloc& error) {
    active.status = failure_from(error);
  }
  if (active.is_finishing && active.status.ok()) return self().send(Alarm{active.call->id()});
  end(active);
}

// The allocator keeps small freed blocks for good, and a backlog leaves millions. Returning them
// costs page faults at the next backlog, so it is not done often.
void WorkerActor::trim_heap() {
  if (loop().now() < next_trim_) return;
  next_trim_ = loop().now() + trim_interval;
  had_large_backlog_ = false;
  malloc_trim(0);
}

void WorkerActor::end(Active& active) {
  const std::shared_ptr<Call> call = std::move(active.call);
  Status status = std::move(active.status);
  if (!status.ok() && call->changes_things()) {
    status = {status.code(), status.message(),
              active.may_have_applied || status.may_have_applied()};
  }
  calls_.erase(call->id());
  if (call->writes()) writes_.erase(call->id());
  if (call->is_synchronous) synchronous_.erase(call->id());
  if (!parked_.empty() && parked_.erase(call->id()) != 0) overtaken_by_none_.erase(call->id());
  if (call->kind() == Call::Kind::save) saves_.erase(call->id());
  if (call->kind() == Call::Kind::step) {
    steps_.erase(call->id());
    // The calls that wait for it would find rows that lack it, or add to the wrong step.
    for (auto it = synchronous_.upper_bound(call->id()); !status.ok() && it != synchronous_.end();
         ++it)
      calls_.at(*it).status =
          failure(status.code(), "the step before failed: {}", status.message());
  }
  if (had_large_backlog_ && calls_.empty()) trim_heap();
  call->end(std::move(status));
}

// A part that was cut for shared memory with a dead shard may not suit its replacement's link.
PeerId WorkerActor::peer_for(const Part& part) const {
  if (part.shard == Part::scheduler) return scheduler_;
  const Shard& shard = shards_[part.shard];
  const bool suits =
      part.sharing != Sharing::mapped || findings_.sharing[part.shard] == Sharing::mapped;
  return suits ? shard.peer : shard.dead_peer;
}

Status WorkerActor::enter_job(const wire::Roster& roster) {
  if (!shards_.empty() || roster.partitions() < std::max<std::uint32_t>(roster.shards_size(), 1)) {
    return {Code::protocol_error, "the roster makes no sense"};
  }
  is_surveyed_ = roster.is_surveyed();
  findings_.collectives->send(WorkerJoined{{roster.fenced().begin(), roster.fenced().end()}});
  findings_.tables.enter_job(roster);
  endpoint_.redial_stalled_links(endpoint_.describe(scheduler_).silence_limit);
  findings_.sharing = std::vector<std::atomic<Sharing>>(roster.shards_size());
  shards_.resize(roster.shards_size());
  return connect_to_shards(roster);
}

Status WorkerActor::connect_to_shards(const wire::Roster& roster) {
  if (std::cmp_not_equal(roster.shards_size(), shards_.size()))
    return {Code::protocol_error, "the number of shards has changed"};
  Status status;
  for (std::size_t i = 0; i < shards_.size(); ++i) {
    const wire::Roster::Shard& entry = roster.shards(static_cast<int>(i));
    if (shards_[i].peer != 0 && shards_[i].server_id == entry.server_id()) continue;
    const auto peer = connect_for_rows(endpoint_, entry.name(), entry.offer(), context());
    if (peer.ok()) shards_[i] = {peer.value(), entry.server(), entry.server_id(), shards_[i].peer};
    if (status.ok()) status = peer.status();
  }
  return status;
}

Frame WorkerActor::survey() const {
  Frame frame;
  wire::NodeSurvey& survey = *frame.header.mutable_node_survey() = survey_of(endpoint_);
  survey.MergeFrom(*served_);
  monitor_.add_to(survey);
  findings_.calls.add_to(survey);
  return frame;
}

void WorkerActor::forget_server(const wire::ServerDied& news) {
  for (std::size_t i = 0; i < shards_.size(); ++i) {
    if (shards_[i].server != news.rank()) continue;
    endpoint_.expel(shards_[i].peer, from_wire(news.cause()));
    shards_[i].dead_peer = shards_[i].peer;
    findings_.sharing[i] = Sharing::none;
  }
}

}  // namespace shardwire
