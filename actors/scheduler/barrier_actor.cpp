#include "actors/scheduler/barrier_actor.hpp"

#include <algorithm>

#include "actors/scheduler/roster.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

Status gave_up(std::uint32_t rank, const wire::Failure& cause) {
  return within(fmt::format("worker {} gave up", rank), from_wire(cause));
}

std::string describe_count(std::uint32_t count) {
  return count == 0 ? "all workers" : fmt::format("{} callers", count);
}

}  // namespace

void BarrierActor::on(Request& request) {
  const wire::Header& header = request.frame.header;
  const auto rank = ranks_.find(request.from.peer);
  if (rank != ranks_.end() && header.has_enter_barrier()) {
    enter(rank->second, request.from, header.enter_barrier());
    retire(header.enter_barrier().name());
  } else if (rank != ranks_.end() && header.has_abort_barrier()) {
    abort(rank->second, header.abort_barrier());
    retire(header.abort_barrier().name());
    endpoint_.reply(request.from);
  } else {
    endpoint_.reply(request.from, Status(Code::refused, "only workers may use barriers"));
  }
}

void BarrierActor::on(Alarm& alarm) {
  const auto found = names_.find(alarm.id);
  if (found == names_.end()) return;
  const std::string name = found->second;
  Generation& generation = *std::ranges::find(barriers_.at(name), alarm.id, &Generation::id);
  fail(generation, {Code::timed_out, absentees(generation)});
  retire(name);
}

void BarrierActor::on(WorkerJoined& joined) {
  ranks_[joined.peer] = joined.rank;
  absent_.erase(joined.rank);
  replacements_ = std::move(joined.replacements);
}

void BarrierActor::on(WorkerGone& gone) {
  const std::uint32_t rank = ranks_.extract(gone.peer).mapped();
  absent_[rank] = gone.cause;
  for (auto next = barriers_.begin(); next != barriers_.end();) {
    auto& [name, barrier] = *next++;
    for (Generation& generation : barrier) {
      if (is_out_of_reach(generation.count) || generation.entries.contains(rank))
        fail(generation, gone.cause);
      // Only the others are still to be told.
      if (generation.count == 0 && !generation.entries.contains(rank))
        generation.entries.emplace(rank, Entry{});
    }
    retire(std::string(name));
  }
}

void BarrierActor::on(Stop& stop) {
  for (auto& [name, barrier] : barriers_) {
    for (Generation& generation : barrier) fail(generation, stop.cause);
  }
}

void BarrierActor::enter(std::uint32_t rank, const ReturnAddress& from,
                         const wire::EnterBarrier& message) {
  const std::uint32_t count = message.count();
  Barrier& barrier = barriers_[message.name()];
  if (count == 0 && workers_ == 0) {
    return endpoint_.reply(
        from,
        Status(Code::invalid_argument, "a standing cluster has no fixed workers, so give a count"));
  }
  if (!barrier.empty() && barrier.front().count != count) {
    if (const Status conflict = start_afresh(barrier, count); !conflict.ok())
      return endpoint_.reply(from, conflict);
  }
  auto open = std::ranges::find_if(
      barrier, [&](const Generation& it) { return count != 0 || !it.entries.contains(rank); });
  if (open == barrier.end()) {
    if (is_out_of_reach(count)) return endpoint_.reply(from, absent_.begin()->second);
    open = barrier.insert(open, {.id = ++last_generation_, .count = count});
    names_[open->id] = message.name();
  }
  if (message.has_cause()) fail(*open, gave_up(rank, message.cause()));
  open->entries.emplace(rank, Entry{message.call(), from});

  if (!open->failure.ok()) {
    endpoint_.reply(from, open->failure);
  } else if (open->entries.size() == (count == 0 ? workers_ : count)) {
    Frame release;
    if (count == 0 && replacements_.news_size() != 0)
      *release.header.mutable_directory() = replacements_;
    for (const auto& [its_rank, entry] : open->entries) endpoint_.reply(entry.from, Frame(release));
  } else if (from.answer_by < open->deadline) {
    open->deadline = from.answer_by;
    open->timer = alarm_at(open->deadline, open->id);
  }
}

void BarrierActor::abort(std::uint32_t rank, const wire::AbortBarrier& message) {
  for (Generation& generation : barriers_[message.name()]) {
    const auto [first, last] = generation.entries.equal_range(rank);
    if (std::any_of(first, last,
                    [&](const auto& it) { return it.second.call == message.call(); })) {
      fail(generation, gave_up(rank, message.cause()));
    }
  }
}

// A caller came with another count. Nobody can tell who is right, so all who wait fail with it.
Status BarrierActor::start_afresh(Barrier& barrier, std::uint32_t count) {
  Status conflict;
  for (Generation& generation : std::exchange(barrier, {})) {
    if (generation.failure.ok()) {
      conflict = failure(Code::conflict, "one caller waits for {}, another for {}",
                         describe_count(generation.count), describe_count(count));
      fail(generation, conflict);
    }
    names_.erase(generation.id);
  }
  return conflict;
}

// A count above the job's size must mean several callers on one worker, and may still be met.
bool BarrierActor::is_out_of_reach(std::uint32_t count) const {
  return !absent_.empty() && (count == 0 || (count <= workers_ && count > ranks_.size()));
}

void BarrierActor::fail(Generation& generation, const Status& cause) {
  if (!generation.failure.ok()) return;
  generation.failure = cause;
  generation.timer = {};
  for (const auto& [rank, entry] : generation.entries) endpoint_.reply(entry.from, cause);
}

std::string BarrierActor::absentees(const Generation& generation) const {
  if (generation.count != 0) {
    return fmt::format("only {} of {} callers came in time", generation.entries.size(),
                       generation.count);
  }
  std::vector<std::uint32_t> absent;
  for (std::uint32_t rank = 0; rank < workers_; ++rank) {
    if (!generation.entries.contains(rank)) absent.push_back(rank);
  }
  return list_ranks("worker", absent) + " did not come in time";
}

// Forgets the generations that nobody will enter any more.
void BarrierActor::retire(const std::string& name) {
  Barrier& barrier = barriers_[name];
  const auto is_over = [&](const Generation& it) {
    if (it.count != 0) return it.entries.size() == it.count || !it.failure.ok();
    return it.entries.size() == workers_;
  };
  for (; !barrier.empty() && is_over(barrier.front()); barrier.pop_front()) {
    names_.erase(barrier.front().id);
  }
  if (barrier.empty()) barriers_.erase(name);
}

}  // namespace shardwire
