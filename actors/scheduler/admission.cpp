#include "actors/scheduler/admission.hpp"

#include "actors/config/settings.hpp"
#include "actors/protocol/revisions.hpp"
#include "actors/scheduler/ranks.hpp"
#include "transport/descriptor_watch.hpp"

namespace shardwire {

Admission::Admission(SchedulerState& state, const Catalog& catalog, Teams& teams,
                     NodeStatus& status, Dismiss dismiss)
    : state_(state),
      catalog_(catalog),
      teams_(teams),
      status_(status),
      dismiss_(std::move(dismiss)) {
  state.decisions.keep<stored::Admission>("admission", *this);
}

void Admission::store(stored::Admission& stored) const {
  for (const Fence& fence : fences_) *stored.add_fences() = fence.worker;
  stored.set_other_host(other_host_);
  stored.set_loopback_address(loopback_address_);
}

void Admission::restore(const stored::Admission& stored) {
  for (const wire::DeadWorker& worker : stored.fences()) send_fence(worker);
  other_host_ = stored.other_host();
  loopback_address_ = stored.loopback_address();
}

void Admission::join(const Request& request, int postponements_left) {
  const bool may_postpone = postponements_left > 0;
  const PeerId peer = request.from.peer;
  const wire::Header& header = request.frame.header;
  if (waiting_.contains(peer) || postponed_.contains(peer) ||
      state_.members.active(peer) != nullptr)
    return state_.endpoint.reply(request.from,
                                 Status(Code::protocol_error, "that node has joined already"));
  if (state_.is_ending) return state_.endpoint.reply(request.from, too_late());
  if (state_.endpoint.is_gone(request.from)) return;

  const Status status = header.has_join_shard()
                            ? join_shard(request.from, header.join_shard(), may_postpone)
                            : join_worker(request);
  if (status.ok()) return;
  if (!may_postpone || !is_death_pending()) return state_.endpoint.reply(request.from, status);
  postponed_[peer] = state_.context.at(state_.context.loop.now() + postponement,
                                       [this, request, postponements_left] {
                                         postponed_.erase(request.from.peer);
                                         join(request, postponements_left - 1);
                                       });
}

// A peer that has just been given up stays a member until its `PeerLost` is handled.
bool Admission::is_death_pending() const {
  return state_.endpoint.awaits_reconnect() ||
         std::ranges::any_of(state_.members.all(), [this](const auto& entry) {
           return entry.second.is_active() && state_.endpoint.is_gone({entry.second.peer});
         });
}

void Admission::forget(PeerId peer) {
  postponed_.erase(peer);
  applications_.forget(peer);
  if (const auto worker = waiting_.extract(peer)) reserved_ranks_.erase(worker.mapped().rank);
}

Status Admission::check_can_follow_moves(PeerId worker) const {
  const ClusterMembership& members = state_.members;
  if (state_.endpoint.describe(worker).revision >= protocol_revision) return {};
  if (members.shape().is_replicated())
    return {Code::refused, "the job has replicas, and this worker's Shardwire is too old for them"};
  if (members.routing_epoch() == first_routing_epoch && !members.has_added_servers() &&
      state_.resize.draining.empty())
    return {};
  return {Code::refused,
          "servers have been added or drained, and this worker's Shardwire is too old to find the "
          "rows"};
}

Status Admission::join_worker(const Request& request) {
  const PeerId peer = request.from.peer;
  const wire::JoinWorker& join = request.frame.header.join_worker();
  if (!join.team().empty()) {
    const Status reach = check_reach(state_.endpoint.describe(peer).origin, std::nullopt);
    return reach.ok() ? applications_.add(request) : reach;
  }
  const Result<std::uint32_t> rank = rank_for_worker(join);
  if (!rank.ok()) return rank.status();
  if (Status status = check_can_follow_moves(peer); !status.ok()) return status;
  if (Status status = check_namespace(join.name_space()); !status.ok()) return status;
  if (Status status = check_reach(state_.endpoint.describe(peer).origin, std::nullopt);
      !status.ok())
    return status;

  const std::string name = to_string(worker_id(rank.value()));
  state_.endpoint.rename(peer, name);
  state_.context.log.info("{} joined", name);
  if (!state_.members.shape().is_standing()) status_.joined.add(state_.context.loop.now(), name);
  reserved_ranks_.insert(rank.value());
  const auto on_deadline = [this](HeldRequest& late) {
    late.answer(timeout());
    forget(late.sender());
  };
  waiting_[peer] = {{join, state_.held.hold(request, on_deadline)}, rank.value()};
  return {};
}

// The workers of a job with a fixed size take their steps and barriers together.
Status Admission::check_namespace(const std::string& name_space) const {
  ClusterMembership& members = state_.members;
  if (members.shape().is_standing() || (!members.has_started() && waiting_.empty())) return {};
  const std::string& theirs = members.has_started() ? members.find(worker_id(0))->name_space
                                                    : waiting_.begin()->second.join.name_space();
  if (theirs == name_space) return {};
  return failure(
      Code::refused,
      "the job's workers are in namespace {:?}, not {:?}; only the clients of a standing "
      "cluster can be in different ones",
      theirs, name_space);
}

Result<std::uint32_t> Admission::rank_for_worker(wire::JoinWorker join) const {
  ClusterMembership& members = state_.members;
  const JobShape& shape = members.shape();
  if (shape.is_standing() && !members.outage().ok() && state_.context.settings.save_to->empty())
    return members.outage();
  if (!join.has_rank() && !shape.is_standing() && join.launched_size() == shape.workers)
    join.set_rank(join.launched_rank());
  auto rank = pick_rank("worker", join, members.active_workers() + reserved_ranks_.size(),
                        shape.is_standing() ? max_workers : shape.workers,
                        std::bind_front(&Admission::is_rank_taken, this));
  return rank.ok() || shape.is_standing() || !members.has_started() ? rank : too_late();
}

// Only a standing cluster reuses the rank of a worker that has left.
bool Admission::is_rank_taken(std::uint32_t rank) const {
  if (reserved_ranks_.contains(rank) || teams_.reserves(rank)) return true;
  const Member* member = state_.members.find(worker_id(rank));
  if (member == nullptr) return false;
  return state_.members.shape().is_standing() ? member->is_active()
                                              : member->state != Member::State::dead;
}

void Admission::fence_worker(const Member& worker) {
  wire::DeadWorker dead;
  dead.set_incarnation(worker.incarnation);
  dead.set_rank(worker.node.rank);
  send_fence(dead);
}

void Admission::send_fence(const wire::DeadWorker& worker) {
  wire::Header request;
  *request.mutable_fence_worker() = worker;
  const auto fence = fences_.insert(fences_.end(), {worker});
  fence->shards = state_.gather([this, fence](FanOut::Answers&) { fences_.erase(fence); });
  for (const PeerId peer : state_.members.peers(Role::server)) {
    // With replicas only the primaries must answer. Any other gets this before it becomes one.
    const bool is_awaited =
        !state_.members.shape().is_replicated() || state_.members.find(peer)->has_services;
    state_.endpoint.request(
        peer, {.frame = {request}, .then = is_awaited ? fence->shards.add(peer) : Continuation()});
  }
  for (const auto& [shard, copies] : state_.members.copies())
    state_.ask(fence->shards, state_.members.address_of(shard), request);
}

void Admission::make_way() {
  for (const TeamApplications::Application& application : applications_.all()) {
    if (!application.is_complete()) continue;
    const Status cause =
        failure(Code::refused, "a new team {:?} has replaced this worker's", application.name.name);
    for (Member* worker : teams_.workers_of(application.name)) {
      if (worker->is_active()) dismiss_(*worker, cause);
    }
  }
  for (const Member* worker : teams_.remove_ended()) fence_worker(*worker);
}

void Admission::advance(const Status& delay) {
  ClusterMembership& members = state_.members;
  delay_ = delay;
  auto& applications = applications_.all();
  const auto is_ready = [this](const TeamApplications::Application& application) {
    return application.is_complete() && teams_.workers_of(application.name).empty();
  };
  const auto team = std::ranges::find_if(applications, is_ready);
  if (waiting_.empty() && team == applications.end()) return;
  if (!delay.ok() || !fences_.empty() || !members.outage().ok()) return;
  if (!members.has_started()) {
    if (waiting_.size() < members.shape().workers || !members.has_all_servers()) return;
    members.start();
  }

  const wire::Roster roster = roster_for_workers();
  reserved_ranks_.clear();
  for (const auto& [peer, worker] : std::exchange(waiting_, {}))
    admit_worker(worker, worker.rank, roster);
  if (team == applications.end()) return;
  admit_team(*team, roster);
  applications.erase(team);
  state_.context.advance_again();
}

wire::Roster Admission::roster_for_workers() const {
  const ClusterMembership& members = state_.members;
  wire::Roster roster = members.describe(true);
  roster.set_is_surveyed(!state_.context.settings.metrics->empty());
  *roster.mutable_steps() = catalog_.loaded_steps();
  // Workers fence on behalf of their services, which only their own team can call.
  if (!members.shape().is_standing())
    roster.mutable_fenced()->Add(members.fenced().begin(), members.fenced().end());
  return roster;
}

// Its ranks are consecutive, because the shards sum gradients in their order.
void Admission::admit_team(const TeamApplications::Application& application,
                           const wire::Roster& roster) {
  wire::Roster own = roster;
  wire::TeamRanks& ranks = *own.mutable_team();
  ranks.set_size(application.size);
  for (std::uint32_t rank = 0; rank < ranks.first_rank() + ranks.size(); ++rank) {
    if (is_rank_taken(rank)) ranks.set_first_rank(rank + 1);
  }
  if (ranks.first_rank() + ranks.size() > max_workers) {
    for (const auto& [rank, applicant] : application.by_rank)
      applicant.request->answer(
          failure(Code::refused, "a cluster may have {} workers", max_workers));
    return;
  }
  own.set_workers(application.size);
  teams_.add(ranks);
  for (const auto& [rank, applicant] : application.by_rank) admit_worker(applicant, rank, own);
  state_.context.log.info("team {:?} joined, as workers {} to {}", application.name.name,
                          ranks.first_rank(), ranks.first_rank() + ranks.size() - 1);
}

void Admission::admit_worker(const Applicant& applicant, std::uint32_t rank, wire::Roster roster) {
  const Member& worker = admit({.node = worker_id(roster.team().first_rank() + rank),
                                .peer = applicant.request->sender(),
                                .has_services = applicant.join.has_services(),
                                .name_space = applicant.join.name_space(),
                                .team = applicant.join.team(),
                                .team_ranks = roster.team()},
                               applicant.join.wanted_events());
  state_.endpoint.rename(worker.peer, worker.name());
  teams_.of(worker).registry.on_change(worker);
  roster.set_rank(rank);
  *roster.mutable_replacements() = state_.members.restart_counts();
  if (roster.workers() != 0)
    roster.mutable_steps()->set_team_steps(state_.team_steps[worker.team_name()]);
  Frame welcome;
  *welcome.header.mutable_roster() = std::move(roster);
  applicant.request->answer({}, std::move(welcome));
}

const Member& Admission::admit(Member member, EventKinds wanted_events) {
  member.incarnation = state_.endpoint.describe(member.peer).incarnation;
  state_.subscribe(member, wanted_events);
  const Member& admitted = state_.members.admit(std::move(member));
  if (admitted.node.shard == 0) state_.publish(NodeJoined{admitted.node});
  return admitted;
}

Status Admission::complete_addresses(PeerId peer, wire::Addresses& addresses) {
  if (addresses.addresses().empty()) addresses.add_addresses();
  std::string& furthest = *addresses.mutable_addresses()->rbegin();
  auto address = parse_address(furthest);
  if (!address.ok()) return address.status();
  const Origin origin = state_.endpoint.describe(peer).origin;
  if (address.value().is_wildcard()) {  // Use the interface through which it reached the scheduler.
    address.value().host = origin.host;
    furthest = to_string(address.value());
  }
  for (std::string& text :
       *addresses.mutable_addresses()) {  // A custom broker's may be a wildcard.
    if (const auto other = parse_address(text); other.ok() && other.value().is_wildcard())
      text = to_string({other.value().scheme, address.value().host, other.value().port});
  }
  return check_reach(origin, address.value());
}

// Refuses the node that would make the job both span hosts and have a listener on loopback.
Status Admission::check_reach(const Origin& newcomer, const std::optional<Address>& listener) {
  const std::string host = newcomer.is_another_host ? newcomer.host : other_host_;
  const std::string address =
      listener && listener->is_loopback() ? to_string(*listener) : loopback_address_;
  if (!host.empty() && !address.empty()) {
    return failure(Code::refused,
                   "the job has a node on {}, but a node gives the loopback address {}; set its "
                   "listen or advertise setting",
                   host, address);
  }
  other_host_ = host;
  loopback_address_ = address;
  return {};
}

Status Admission::timeout() const {
  const ClusterMembership& members = state_.members;
  const auto missing =
      members.shape().absent_from(all_servers_and_workers, [&](const NodeId& node) {
        if (node.role == Role::server) return members.has_server(node.rank);
        return members.has_started() || reserved_ranks_.contains(node.rank);
      });
  if (missing.empty() && !delay_.ok()) return {Code::timed_out, delay_.message()};
  if (missing.empty() && !members.outage().ok())
    return {Code::timed_out, members.outage().message()};
  if (missing.empty()) return {Code::timed_out, "a shard did not fence a dead worker in time"};
  const Status absence(Code::unreachable, list_nodes(missing) + " did not join in time");
  return {Code::timed_out, with_descriptor_shortage(absence).message()};
}

}  // namespace shardwire
