#include "actors/scheduler/step_coordinator.hpp"

#include "proto/failure.hpp"

namespace shardwire {

bool StepCoordinator::take(const Request& request) {
  const wire::Header& header = request.frame.header;
  if (!header.has_step() && !header.has_give_up_step()) return false;
  const std::uint32_t rank = *job_.roster.worker_rank(request.from.peer);
  if (const auto earlier = entries_.extract(rank))
    job_.endpoint.reply(earlier.mapped().from, Status(Code::cancelled, "the step was given up"));
  if (header.has_step()) {
    note_staged(rank, header.step());
    entries_[rank] = {request.from, set_alarm_(request.from.answer_by)};
    tell_census_of(rank);
  } else {
    job_.endpoint.reply(request.from);
  }
  return true;
}

void StepCoordinator::on_worker_gone(std::uint32_t rank, const Status& cause,
                                     const wire::Step& staged) {
  if (job_.roster.shape().is_standing()) return;
  entries_.erase(rank);
  if (cause.ok()) {
    note_staged(rank, staged);
    left_.insert(rank);
    if (is_watched_) tell_census_of(rank);
  } else {
    dead_[rank] = cause;
    for (auto& [table, rates] : rates_) rates.erase(rank);
    std::erase_if(rates_, [](const auto& it) { return it.second.empty(); });
  }
}

void StepCoordinator::tell_census_of(std::uint32_t rank) {
  if (!std::exchange(is_watched_, true)) {
    for (const std::uint32_t absent : left_) tell_census_of(absent);
  }
  job_.census.send(Announcement{BarrierEntered{"step", {Role::worker, static_cast<int>(rank)}},
                                Announcement::of_step,
                                {0, BarrierParticipants::bit_of(Role::worker)}});
}

void StepCoordinator::tell_census_of_end(const Status& outcome) {
  if (std::exchange(is_watched_, false))
    job_.census.send(Announcement{BarrierReleased{"step", outcome}, Announcement::of_step});
}

void StepCoordinator::note_staged(std::uint32_t rank, const wire::Step& staged) {
  for (const wire::Step::Table& table : staged.tables())
    rates_[table.id()][rank] = table.learning_rate();
}

void StepCoordinator::expire(Time now) {
  const auto is_due = [now](const auto& it) { return it.second.from.answer_by <= now; };
  if (std::ranges::none_of(entries_, is_due)) return;
  const auto absent = job_.roster.shape().absent_from(
      {0, BarrierParticipants::bit_of(Role::worker)},
      [this](const NodeId& it) { return entries_.contains(it.rank) || left_.contains(it.rank); });
  const Status late(Code::timed_out, absent.empty() ? "the step before did not end in time"
                                                    : list_nodes(absent) + " did not step in time");
  for (const auto& entry : entries_) {
    if (is_due(entry)) job_.endpoint.reply(entry.second.from, late);
  }
  std::erase_if(entries_, is_due);
}

void StepCoordinator::advance() {
  if (entries_.empty()) return tell_census_of_end({Code::cancelled, "nobody waits any more"});
  const Status& obstacle = dead_.empty() ? job_.outage : dead_.begin()->second;
  if (!obstacle.ok()) {
    for (const auto& [rank, entry] : std::exchange(entries_, {}))
      job_.endpoint.reply(entry.from, obstacle);
    tell_census_of_end(obstacle);
  } else if (!is_applying_ && entries_.size() + left_.size() >= job_.roster.shape().workers) {
    apply();
  }
}

void StepCoordinator::apply() {
  tell_census_of_end({});
  wire::Header request;
  wire::Step& step = *request.mutable_step();
  for (const auto& [id, rates] : std::exchange(rates_, {})) {
    wire::Step::Table& table = *step.add_tables();
    table.set_id(id);
    table.set_learning_rate(rates.begin()->second);
    table.set_number(++job_.step_numbers[id]);
  }
  std::vector<ReturnAddress> waiting;
  for (const auto& [rank, entry] : std::exchange(entries_, {})) waiting.push_back(entry.from);
  is_applying_ = true;
  const auto shards = step.tables().empty() ? std::vector<PeerId>() : job_.roster.shards();
  job_.rounds.start(FanOut::ask_all(shards, request), [this, waiting](FanOut::Replies& replies) {
    is_applying_ = false;
    Status outcome;
    for (const Reply& reply : replies) {
      if (outcome.ok() && !reply.status.ok())
        outcome = {reply.status.code(), reply.status.message(), true};
    }
    for (const ReturnAddress& worker : waiting) job_.endpoint.reply(worker, outcome);
  });
}

}  // namespace shardwire
