// How the scheduler actor lets nodes in: at the start, and in place of dead ones.
#include "actors/scheduler/scheduler_actor.hpp"
#include "proto/failure.hpp"
#include "transport/descriptor_watch.hpp"

namespace shardwire {
namespace {

Status too_late() { return {Code::refused, "the job has started without this node"}; }

}  // namespace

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
  const NodeId shard{Role::server, static_cast<int>(rank.value()), static_cast<int>(join.index())};
  tell_barrier_and_census(NodeAdmitted{from.peer, shard, join.wanted_events()});
  Frame welcome;
  *welcome.header.mutable_roster() = roster_.describe(false);
  welcome.header.mutable_roster()->set_rank(rank.value());
  welcome.header.mutable_roster()->mutable_fenced()->Add(fenced_.begin(), fenced_.end());
  endpoint_.reply(from, std::move(welcome));
  if (phase_ == Phase::running) recovery_->on_join();
  return {};
}

Status SchedulerActor::join_worker(const ReturnAddress& from, const wire::JoinWorker& join) {
  const auto rank = seat_worker(from.peer, join);
  if (!rank.ok()) return rank.status();
  directory_.note_services(rank.value(), from.peer, join.has_services());
  const std::string name = to_string(worker_id(rank.value()));
  endpoint_.rename(from.peer, name);
  log().info("{} joined", name);
  if (!shape_.is_standing()) report_->joined.add(loop().now(), name);
  joiners_[from.peer] = {from, alarm_at(from.answer_by, from.peer), {}, join.wanted_events()};
  return {};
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
  // For the workers' services, which nobody can call in a standing cluster.
  if (!shape_.is_standing())
    welcome.header.mutable_roster()->mutable_fenced()->Add(fenced_.begin(), fenced_.end());
  for (const auto& [table, steps] : job_->loaded_steps)
    *welcome.header.mutable_roster()->mutable_steps()->add_tables() = steps;
  std::erase_if(joiners_, [&](const auto& entry) {
    const auto& [peer, joiner] = entry;
    if (joiner.postponed) return false;
    const std::uint32_t rank = *roster_.worker_rank(peer);
    incarnations_[peer] = endpoint_.describe(peer).incarnation;
    if (vacant_ranks_.erase(rank) != 0) {
      std::erase_if(dead_, [&](const auto& it) { return it.first == worker_id(rank); });
    }
    directory_.on_admitted(rank);
    steps_->on_admitted(rank);
    *welcome.header.mutable_roster()->mutable_replacements() = directory_.replacements();
    tell_barrier_and_census(
        NodeAdmitted{peer, worker_id(rank), joiner.wanted_events, directory_.replacements()});
    welcome.header.mutable_roster()->set_rank(rank);
    endpoint_.reply(joiner.from, Frame(welcome));
    return true;
  });
}

void SchedulerActor::expire_joiner(PeerId peer) {
  const auto entry = joiners_.extract(peer);
  if (!entry) return;
  const Joiner& joiner = entry.mapped();
  if (joiner.postponed) {
    join(joiner.from, *joiner.postponed, false);
  } else {
    endpoint_.reply(joiner.from, Status(Code::timed_out, why_joiners_wait()));
    roster_.remove_worker(peer);
  }
  end_if_deserted();
}

std::string SchedulerActor::why_joiners_wait() const {
  if (phase_ == Phase::gathering || !roster_.has_all_servers()) {
    const Status absence(Code::unreachable, roster_.missing() + " did not join in time");
    return with_descriptor_shortage(absence).message();
  }
  return "a shard did not shut a dead worker out in time";
}

}  // namespace shardwire
