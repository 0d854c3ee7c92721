#include "actors/scheduler/barrier_actor.hpp"

#include <algorithm>

#include "actors/scheduler/stored_forms.hpp"

namespace shardwire {
namespace {

Status gave_up(const Barrier& round, const NodeId& node, const Status& cause) {
  return within(round.shape().list({node}) + " gave up", cause);
}

Status timeout_of(const Barrier& round) {
  if (round.participants().count == 0)
    return failure(Code::timed_out, "{} did not come in time", round.shape().list(round.absent()));
  return failure(Code::timed_out, "only {} of {} callers came in time", round.arrived(),
                 round.expected());
}

}  // namespace

BarrierActor::BarrierActor(const Context& context, SchedulerState& state)
    : Actor(context), state_(state), held_(this->context(), state.endpoint) {
  state.decisions.keep<stored::Barriers>("barriers", *this);
  for (const auto& [node, member] : state.members.all()) {
    const bool was_added = node.role == Role::server &&
                           std::cmp_greater_equal(node.rank, state.members.shape().servers);
    if (member.is_active() || node.shard != 0 || was_added) continue;
    NodeGone gone{node, member.peer, member.cause};
    on(gone);
  }
}

// The open rounds keep only their places in the order, since their entries are sent again.
void BarrierActor::store(stored::Barriers& stored) const {
  for (const auto& [name, rounds] : barriers_) {
    if (std::ranges::all_of(rounds, &Status::ok, &Barrier::failure)) continue;
    for (const Barrier& round : rounds) {
      stored::Barriers::Round& entry = *stored.add_rounds();
      entry.set_name(name.name);
      if (name.name_space) entry.set_name_space(*name.name_space);
      if (name.team) *entry.mutable_team() = round.shape().team_ranks();
      entry.set_roles(round.participants().roles);
      if (round.failure().ok()) continue;
      *entry.mutable_failure() = to_wire(round.failure());
      round.for_each_arrival(
          [&](const NodeId& node, const HeldRequest*) { *entry.add_arrived() = to_stored(node); });
    }
  }
}

void BarrierActor::restore(const stored::Barriers& stored) {
  for (const stored::Barriers::Round& entry : stored.rounds()) {
    BarrierName name{entry.name()};
    if (entry.has_name_space()) name.name_space = entry.name_space();
    if (entry.has_team()) name.team = entry.team().first_rank();
    Barrier& round = barriers_[name].emplace_back(name, BarrierParticipants{0, entry.roles()},
                                                  state_.members.shape().for_team(entry.team()),
                                                  loop(), state_.stragglers);
    if (entry.has_failure()) round.release(from_wire(entry.failure()));
    for (const stored::NodeId& node : entry.arrived()) round.excuse(from_stored(node));
  }
}

void BarrierActor::on(BarrierRequest& message) {
  const wire::Header& header = message.request.frame.header;
  if (!header.has_enter_barrier()) return held_.cancel(message.request);
  const wire::EnterBarrier& entry = header.enter_barrier();
  BarrierName name{entry.name()};
  JobShape shape = state_.members.shape();
  if (shape.is_standing() && entry.roles() == all_workers.roles) {
    name.name_space = message.name_space;
    if (entry.count() == 0 && message.team.size() != 0) {
      name.team = message.team.first_rank();
      shape = shape.for_team(message.team);
    }
  }
  if (const Result<Barrier*> round = round_for(message.node, name, shape, entry); round.ok()) {
    enter(*round.value(), message);
  } else if (message.outcome) {
    message.outcome->end(round.status());
  } else {
    state_.endpoint.reply(message.request.from, round.status());
  }
  drop_finished_rounds(name);
}

void BarrierActor::on(NodeGone& gone) {
  gone_[gone.node] = gone;
  for (auto it = barriers_.begin(); it != barriers_.end();) {
    auto& [name, rounds] = *it++;
    for (Barrier& round : rounds) {
      if (!round.participants().includes(gone.node.role) || !round.shape().has(gone.node)) continue;
      const bool needs_all = round.participants().count == 0;
      if (needs_all || round.has(gone.node) ||
          !check_can_fill(round.participants(), round.shape()).ok())
        release(round, gone.cause);
      if (needs_all) round.excuse(gone.node);
    }
    drop_finished_rounds(name);
  }
}

void BarrierActor::on(Stop& stop) {
  if (stop.cause.code() == Code::closed) stopped_ = stop.cause;
  for (auto& [name, rounds] : barriers_) {
    for (Barrier& round : rounds) release(round, stop.cause);
  }
}

// Finds or opens the round that the node's entry belongs to.
Result<Barrier*> BarrierActor::round_for(const NodeId& node, const BarrierName& name,
                                         const JobShape& shape, const wire::EnterBarrier& entry) {
  const BarrierParticipants participants{entry.count(), entry.roles()};
  if (!participants.includes(node.role))
    return Status(Code::protocol_error, "the barrier is for other roles");
  if (participants.count == 0 && participants.includes(Role::worker) && shape.is_standing())
    return Status(Code::invalid_argument,
                  "a standing cluster has no fixed workers, so give a count, or join as a team");
  if (participants.count == 0 && participants.includes(Role::server) &&
      state_.members.has_added_servers())
    return Status(Code::invalid_argument, "servers have been added to the job, so give a count");
  if (!stopped_.ok()) return stopped_;

  Rounds& rounds = barriers_[name];
  if (Status conflict = fail_on_conflict(rounds, participants); !conflict.ok()) return conflict;
  for (Barrier& round : rounds) {
    if (participants.count != 0 || !round.has(node)) return &round;
  }
  if (Status status = check_can_fill(participants, shape); !status.ok()) return status;
  return &rounds.emplace_back(name, participants, shape, loop(), state_.stragglers);
}

// One caller's timeout or cancellation fails the round for all.
void BarrierActor::enter(Barrier& round, const BarrierRequest& message) {
  const NodeId node = message.node;
  const auto fail_round = [this, &round](const Status& cause) {
    release(round, cause);
    drop_finished_rounds(round.name());
  };
  auto held = held_.hold(
      message.request, [fail_round, &round](HeldRequest&) { fail_round(timeout_of(round)); },
      [fail_round, &round, node](HeldRequest&, const Status& cause) {
        fail_round(gave_up(round, node, cause));
      });
  if (message.outcome) held->on_answer = std::bind_front(&NodeStatus::end, message.outcome);

  const wire::EnterBarrier& entry = message.request.frame.header.enter_barrier();
  if (entry.has_cause()) release(round, gave_up(round, node, from_wire(entry.cause())));
  round.arrive(node, std::move(held));
  if (!round.failure().ok()) return;
  state_.publish(BarrierEntered{round.name().name, node}, round.name().name_space);
  if (!round.is_full()) return;
  round.commit();
  release(round, {});
}

// If a caller names other participants than those who wait, nobody can tell who is right. So all of
// them fail, and the name is free again.
Status BarrierActor::fail_on_conflict(Rounds& rounds, const BarrierParticipants& participants) {
  Status conflict;
  if (rounds.empty() || rounds.front().participants() == participants) return conflict;
  for (Barrier& round : rounds) {
    if (!round.failure().ok()) continue;
    conflict = failure(Code::conflict, "one caller waits for {}, another for {}",
                       describe(round.participants()), describe(participants));
    release(round, conflict);
  }
  rounds.clear();
  return conflict;
}

// Fails if too many nodes have gone. A count above the number of nodes can only mean several
// callers per node, and may still be reached.
Status BarrierActor::check_can_fill(const BarrierParticipants& participants,
                                    const JobShape& shape) const {
  if (shape.is_standing() && participants.includes(Role::worker)) return {};
  const std::size_t size = shape.size_of(participants);
  std::size_t remaining = size;
  Status first;
  for (const auto& [node, gone] : gone_) {
    const bool is_replaced = state_.members.find(node)->peer != gone.peer;
    if (participants.includes(node.role) && shape.has(node) && !is_replaced && remaining-- == size)
      first = gone.cause;
  }
  const bool can_fill =
      participants.count != 0 && (participants.count > size || participants.count <= remaining);
  return can_fill ? Status() : first;
}

void BarrierActor::release(Barrier& round, const Status& status) {
  if (!round.failure().ok()) return;
  // At a barrier of all workers, each takes over the same restart counts. See `RestartCounts`.
  Frame reply;
  if (const wire::Directory& restarts = state_.members.restart_counts();
      round.participants().count == 0 && restarts.news_size() != 0)
    *reply.header.mutable_directory() = restarts;
  round.release(status, reply);
  state_.publish(BarrierReleased{round.name().name, status}, round.name().name_space);
}

void BarrierActor::drop_finished_rounds(const BarrierName& name) {
  const auto entry =
      barriers_.try_emplace(name).first;  // `name` may be in a round that is dropped.
  Rounds& rounds = entry->second;
  const auto is_finished = [](const Barrier& round) {
    return round.is_full() || (round.participants().count != 0 && !round.failure().ok());
  };
  while (!rounds.empty() && is_finished(rounds.front())) rounds.pop_front();
  if (rounds.empty()) barriers_.erase(entry);
}

}  // namespace shardwire
