#include "actors/scheduler/barrier_actor.hpp"

#include <algorithm>

#include "actors/runtime/node_status.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

Status gave_up(const NodeId& node, const wire::Failure& cause) {
  return within(node_name(node) + " gave up", from_wire(cause));
}

}  // namespace

void BarrierActor::on(Request& request) {
  const wire::Header& header = request.frame.header;
  const auto node = nodes_.find(request.from.peer);
  if (node != nodes_.end() && header.has_enter_barrier()) {
    enter(node->second, {header.enter_barrier().call(), request.from}, header.enter_barrier());
    retire(header.enter_barrier().name());
  } else if (node != nodes_.end() && header.has_abort_barrier()) {
    abort(node->second, header.abort_barrier());
    retire(header.abort_barrier().name());
    endpoint_.reply(request.from);
  } else {
    endpoint_.reply(request.from, Status(Code::refused, "only the job's nodes may use barriers"));
  }
}

void BarrierActor::on(EnterBarrier& own) {
  enter({Role::scheduler}, {0, {.answer_by = own.deadline}, own.outcome}, own.entry);
  retire(own.entry.name());
}

void BarrierActor::on(Alarm& alarm) {
  const auto found = names_.find(alarm.id);
  if (found == names_.end()) return;
  const std::string name = found->second;
  Generation& generation = *std::ranges::find(barriers_.at(name), alarm.id, &Generation::id);
  fail(generation, {Code::timed_out, absentees(generation)});
  retire(name);
}

void BarrierActor::on(NodeAdmitted& admitted) {
  if (admitted.node.shard != 0) return;
  nodes_[admitted.peer] = admitted.node;
  absent_.erase(admitted.node);
  if (admitted.node.role == Role::worker) replacements_ = std::move(admitted.replacements);
}

void BarrierActor::on(NodeGone& gone) {
  const auto known = nodes_.extract(gone.peer);
  if (!known) return;
  const NodeId node = known.mapped();
  const Status& cause = absent_[node] = gone.cause.ok() ? left_the_job(node) : gone.cause;
  for (auto next = barriers_.begin(); next != barriers_.end();) {
    auto& [name, barrier] = *next++;
    for (Generation& generation : barrier) {
      if (!generation.participants.includes(node.role)) continue;
      if (!out_of_reach(generation.participants).ok() || generation.entries.contains(node))
        fail(generation, cause);
      // Only the others are still to be told.
      if (generation.participants.count == 0 && !generation.entries.contains(node))
        generation.entries.emplace(node, Entry{});
    }
    retire(std::string(name));
  }
}

void BarrierActor::on(Stop& stop) {
  if (stop.cause.code() == Code::closed) stopped_ = stop.cause;
  for (auto& [name, barrier] : barriers_) {
    for (Generation& generation : barrier) fail(generation, stop.cause);
  }
}

void BarrierActor::enter(const NodeId& node, const Entry& entry,
                         const wire::EnterBarrier& message) {
  const BarrierParticipants participants{message.count(), message.roles()};
  Barrier& barrier = barriers_[message.name()];
  Status verdict = check(node, participants);
  if (verdict.ok() && !barrier.empty() && barrier.front().participants != participants)
    verdict = start_afresh(barrier, participants);
  auto open = std::ranges::find_if(barrier, [&](const Generation& it) {
    return participants.count != 0 || !it.entries.contains(node);
  });
  if (verdict.ok() && open == barrier.end()) verdict = out_of_reach(participants);
  if (!verdict.ok()) return answer(entry, verdict);
  if (open == barrier.end()) {
    open = barrier.insert(open, {.id = ++last_generation_, .participants = participants});
    names_[open->id] = message.name();
  }
  if (message.has_cause()) fail(*open, gave_up(node, message.cause()));
  open->entries.emplace(node, entry);
  if (!open->failure.ok()) return answer(entry, open->failure);

  census_.send(Announcement{BarrierEntered{message.name(), node}, open->id, participants});
  if (is_full(*open)) return release(*open, {});
  if (entry.from.answer_by < open->deadline) {
    open->deadline = entry.from.answer_by;
    open->timer = alarm_at(open->deadline, open->id);
  }
}

void BarrierActor::abort(const NodeId& node, const wire::AbortBarrier& message) {
  for (Generation& generation : barriers_[message.name()]) {
    const auto [first, last] = generation.entries.equal_range(node);
    if (std::any_of(first, last,
                    [&](const auto& it) { return it.second.call == message.call(); })) {
      fail(generation, gave_up(node, message.cause()));
    }
  }
}

Status BarrierActor::check(const NodeId& node, const BarrierParticipants& participants) const {
  if (!participants.includes(node.role))
    return {Code::protocol_error, "the barrier is for other roles"};
  if (participants.count == 0 && participants.includes(Role::worker) && shape_.is_standing())
    return {Code::invalid_argument, "a standing cluster has no fixed workers, so give a count"};
  return stopped_;
}

// A caller came with another quorum. Nobody can tell who is right, so all who wait fail with it.
Status BarrierActor::start_afresh(Barrier& barrier, const BarrierParticipants& participants) {
  Status conflict;
  for (Generation& generation : std::exchange(barrier, {})) {
    if (generation.failure.ok()) {
      conflict = failure(Code::conflict, "one caller waits for {}, another for {}",
                         describe(generation.participants), describe(participants));
      fail(generation, conflict);
    }
    names_.erase(generation.id);
  }
  return conflict;
}

// A count above the roles' size must mean several callers on one node, and may still be met.
Status BarrierActor::out_of_reach(const BarrierParticipants& participants) const {
  const auto counts = [&](const auto& it) { return participants.includes(it.first.role); };
  const auto first = std::ranges::find_if(absent_, counts);
  if (first == absent_.end() || (shape_.is_standing() && participants.includes(Role::worker)))
    return {};
  const std::size_t size = shape_.size_of(participants);
  const std::size_t left = size - std::ranges::count_if(absent_, counts);
  return participants.count == 0 || (participants.count <= size && participants.count > left)
             ? first->second
             : Status();
}

bool BarrierActor::is_full(const Generation& generation) const {
  const BarrierParticipants& participants = generation.participants;
  return generation.entries.size() ==
         (participants.count == 0 ? shape_.size_of(participants) : participants.count);
}

void BarrierActor::answer(const Entry& entry, const Status& status, const Frame& release) {
  if (entry.outcome) return entry.outcome->end(status);
  status.ok() ? endpoint_.reply(entry.from, Frame(release)) : endpoint_.reply(entry.from, status);
}

void BarrierActor::release(const Generation& generation, const Status& status) {
  Frame frame;
  if (generation.participants.count == 0 && replacements_.news_size() != 0)
    *frame.header.mutable_directory() = replacements_;
  for (const auto& [node, entry] : generation.entries) answer(entry, status, frame);
  census_.send(Announcement{BarrierReleased{names_.at(generation.id), status}, generation.id});
}

void BarrierActor::fail(Generation& generation, const Status& cause) {
  if (!generation.failure.ok()) return;
  generation.failure = cause;
  generation.timer = {};
  release(generation, cause);
}

std::string BarrierActor::absentees(const Generation& generation) const {
  if (generation.participants.count != 0) {
    return fmt::format("only {} of {} callers came in time", generation.entries.size(),
                       generation.participants.count);
  }
  const auto has_come = [&](const NodeId& node) { return generation.entries.contains(node); };
  return list_nodes(shape_.absent_from(generation.participants, has_come)) +
         " did not come in time";
}

// Forgets the generations that nobody will enter any more.
void BarrierActor::retire(const std::string& name) {
  Barrier& barrier = barriers_[name];
  const auto is_over = [&](const Generation& it) {
    return is_full(it) || (it.participants.count != 0 && !it.failure.ok());
  };
  for (; !barrier.empty() && is_over(barrier.front()); barrier.pop_front()) {
    names_.erase(barrier.front().id);
  }
  if (barrier.empty()) barriers_.erase(name);
}

}  // namespace shardwire
