#include "actors/scheduler/resizer.hpp"

#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr Duration first_retry_time = std::chrono::milliseconds(50);
constexpr int max_retry_doublings = 7;
// A drain is given up after so many failed moves in a row. Other moves are retried for ever.
constexpr int max_failures_of_drain = 8;

}  // namespace

Resizer::Resizer(SchedulerState& state, const Catalog& catalog, Release release)
    : state_(state), catalog_(catalog), release_(std::move(release)) {
  state.decisions.keep<stored::Resizer>("resizer", *this);
}

void Resizer::store(stored::Resizer& stored) const {
  for (const auto& [rank, drain] : drains_) stored.add_draining(rank);
  stored.set_has_begun_a_move(state_.resize.has_begun_a_move);
  stored.set_moved_rows(state_.resize.moved_rows);
  stored.set_last_move(last_move_);
  if (move_) move_->store(*stored.mutable_move());
}

void Resizer::restore(const stored::Resizer& stored) {
  state_.resize.draining.insert(stored.draining().begin(), stored.draining().end());
  for (const int rank : state_.resize.draining) drains_[rank];
  state_.resize.has_begun_a_move = stored.has_begun_a_move();
  state_.resize.moved_rows = stored.moved_rows();
  last_move_ = stored.last_move();
  if (stored.has_move()) move_.emplace(state_, stored.move());
}

void Resizer::drain(const Request& request) {
  const auto rank = static_cast<int>(request.frame.header.drain_server());
  // The drain may have ended between a restart and its caller's return.
  if (const Member* server = state_.members.find({Role::server, rank});
      server != nullptr && server->state == Member::State::left &&
      state_.decisions.is_restored(request.from.peer))
    return state_.endpoint.reply(request.from);
  if (!drains_.contains(rank)) {
    if (const Status refusal = check_drain(rank); !refusal.ok())
      return state_.endpoint.reply(request.from, refusal);
    state_.context.log.info("draining server {}", rank);
    state_.resize.draining.insert(rank);
    failures_in_a_row_ = 0;
    replan();
  }
  drains_[rank].waiting.add(
      state_.held.hold(request, [this](HeldRequest& late) { late.answer(drain_timeout()); }));
}

Status Resizer::check_drain(int rank) {
  const ClusterMembership& members = state_.members;
  if (state_.is_ending) return job_has_ended();
  if (rank < 0 || !members.has_server(rank))
    return failure(Code::not_found, "the job has no server {}", rank);
  if (!members.has_started() && !(members.shape().is_standing() && members.has_all_servers()))
    return {Code::busy, "the job has not started"};
  if (Status status = members.check_resizable(state_.endpoint); !status.ok()) return status;
  std::set<int> others = remaining_servers();
  others.erase(rank);
  if (others.empty())
    return {Code::refused, "no other server would be left to take its rows; add one first"};
  if (others.size() < members.shape().replicas)
    return failure(Code::refused,
                   "{} replicas need as many servers, and {} would be left; add one first",
                   members.shape().replicas, others.size());
  return {};
}

Status Resizer::drain_timeout() const {
  if (const std::size_t left = remaining_servers().size();
      state_.members.shape().is_replicated() && left < state_.members.shape().replicas)
    return failure(Code::timed_out,
                   "the drain goes on, but {} other servers are too few for {} replicas; add one",
                   left, state_.members.shape().replicas);
  Status last_failure =
      state_.members.outage().ok() ? state_.resize.last_failure : state_.members.outage();
  for (const auto& [shard, copies] : state_.members.copies()) {
    if (last_failure.ok()) last_failure = copies.last_failure;
  }
  return failure(Code::timed_out, "the drain goes on, with {} partitions left to move{}{}",
                 state_.resize.partitions_to_move, last_failure.ok() ? "" : ": ",
                 last_failure.message());
}

void Resizer::end_drain(int rank, const Status& outcome) {
  state_.resize.draining.erase(rank);
  if (const auto drain = drains_.extract(rank)) drain.mapped().waiting.answer(outcome, {});
}

void Resizer::fail_drains(const Status& cause, bool only_unchecked) {
  // The drain of a server that owns no rows any more cannot fail.
  for (const int rank : state_.members.needed_servers()) {
    const auto drain = drains_.find(rank);
    if (drain == drains_.end() || (only_unchecked && drain->second.is_checked)) continue;
    state_.context.log.warn("server {} stays, since it cannot be drained: {}", rank,
                            cause.message());
    end_drain(rank, cause);
    replan();
  }
}

void Resizer::on_server_gone(int rank, const Status& cause, bool owned_rows) {
  if (move_ && !cause.ok()) move_->abort(cause);
  checked_newcomers_.erase(rank);
  end_drain(rank, owned_rows ? cause : Status());
  replan();
}

// The dead worker's staged gradients might reach the target after it has been told to drop them.
void Resizer::on_worker_death() {
  if (pauses_steps()) move_->abort({Code::cancelled, "a worker died"});
}

void Resizer::on_new_primary(const NodeId& shard) {
  if (move_ && (shard == move_->source() || shard == move_->target()))
    move_->abort(failure(Code::busy, "{} has a new primary", to_string(shard)));
}

void Resizer::stop() {
  while (!drains_.empty()) end_drain(drains_.begin()->first, job_has_ended());
}

void Resizer::replan() {
  has_work_ = was_replanned_ = true;
  check_.reset();
  retry_ = {};
}

void Resizer::advance(bool are_tasks_idle, bool are_steps_idle) {
  ClusterMembership& members = state_.members;
  if (server_changes_ != members.server_changes()) replan();
  server_changes_ = members.server_changes();
  if (move_ && move_->can_abort() && !are_copies_ready(move_->source(), move_->target()))
    move_->abort({Code::busy, "its target has lost a backup"});
  if (move_ && are_steps_idle) move_->on_no_step();
  if (is_moving()) return;
  if (move_) conclude_move();
  if (!members.outage().ok()) return;
  if (!drains_.empty() && members.has_started()) dismiss_drained();
  if (!has_work_) return;
  if (!members.has_started()) {
    // A standing cluster otherwise starts with its first worker.
    if (!members.shape().is_standing() || (drains_.empty() && !members.has_added_servers()) ||
        !members.has_all_servers())
      return;
    members.start();
    return state_.context.advance_again();
  }
  const std::vector<NodeId> wanted = wanted_shards();
  if (remaining_servers().empty()) {
    fail_drains({Code::refused, "no other server is left to take its rows"}, false);
    state_.context.advance_again();
    has_work_ = !remaining_servers().empty();
  } else if (pass_check(wanted) && are_tasks_idle) {
    start_move(wanted);
  }
}

std::vector<NodeId> Resizer::wanted_shards() const {
  std::vector<NodeId> wanted;
  for (const auto& [node, member] : state_.members.all()) {
    if (node.role != Role::server || drains_.contains(node.rank)) continue;
    // With replicas, a dead server's shards keep their rows, for its replacement.
    if (state_.members.has_server(node.rank) || state_.members.owns_rows(node))
      wanted.push_back(node);
  }
  return wanted;
}

std::set<int> Resizer::remaining_servers() const {
  std::set<int> ranks;
  for (const NodeId& shard : wanted_shards()) {
    if (state_.members.has_server(shard.rank)) ranks.insert(shard.rank);
  }
  return ranks;
}

bool Resizer::has_copies_for_others(int rank) const {
  return std::ranges::any_of(state_.members.copies(), [rank](const auto& entry) {
    return entry.first.rank != rank &&
           std::ranges::any_of(entry.second.chain,
                               [rank](const auto& copy) { return copy.host.rank == rank; });
  });
}

// Rows must not move to a shard that would have fewer copies of them.
bool Resizer::are_copies_ready(const NodeId& source, const NodeId& target) const {
  if (!state_.members.shape().is_replicated()) return true;
  const auto& all = state_.members.copies();
  const auto found = all.find(target);
  return found != all.end() && found->second.is_complete && !found->second.is_handing_over &&
         !all.at(source).is_handing_over;
}

// Workers may still have requests on their way to the server, so they are asked first.
void Resizer::dismiss_drained() {
  const std::set<int> needed = state_.members.needed_servers();
  for (auto& [rank, drain] : drains_) {
    if (needed.contains(rank) || drain.dismissal.is_open() || has_copies_for_others(rank)) continue;
    drain.dismissal =
        state_.ask_all(Role::worker, state_.new_roster(), [this, leaver = rank](FanOut::Answers&) {
          if (has_copies_for_others(leaver)) return;
          FanOut& shutdown = drains_.at(leaver).dismissal =
              state_.gather([this, leaver](FanOut::Answers&) { release_(leaver, {}); });
          wire::Header request;
          request.mutable_shutdown();
          for (const PeerId shard : state_.members.peers(Role::server, leaver))
            shutdown.send(state_.endpoint, shard, request);
        });
  }
}

// Returns true once there is nothing left to check.
bool Resizer::pass_check(const std::vector<NodeId>& wanted) {
  const std::set<int> needed = state_.members.needed_servers();
  std::set<int> newcomers;
  for (const NodeId& shard : wanted) {
    if (!needed.contains(shard.rank) && !checked_newcomers_.contains(shard.rank))
      newcomers.insert(shard.rank);
  }
  if (newcomers.empty() &&
      std::ranges::all_of(drains_, [](const auto& entry) { return entry.second.is_checked; }))
    return true;
  if (!check_) check_.emplace(state_, wanted, newcomers);
  const std::optional<ResizeCheck::Objections> objections = check_->outcome();
  if (!objections) return false;

  check_.reset();
  state_.context.advance_again();
  for (const auto& [rank, objection] : *objections) {
    if (!newcomers.contains(rank)) continue;
    turn_away(rank, objection);
    return false;
  }
  if (!objections->empty()) fail_drains(objections->begin()->second, true);
  checked_newcomers_.merge(newcomers);
  for (auto& [rank, drain] : drains_) drain.is_checked = true;
  return false;
}

void Resizer::start_move(const std::vector<NodeId>& wanted) {
  Rebalance plan(state_.members.map(), state_.members.owners(), wanted);
  if (plan.units.empty() && state_.resize.partitions_to_move != 0)
    state_.context.log.info("the rows are balanced over {} shards", wanted.size());
  state_.resize.partitions_to_move = plan.partitions_to_move;
  has_work_ = !plan.units.empty();
  if (has_work_) {
    if (!are_copies_ready(plan.source, plan.target)) {
      const auto target = state_.members.copies().find(plan.target);
      if (target != state_.members.copies().end())
        state_.resize.last_failure = target->second.last_failure;
      return retry_after(first_retry_time);
    }
    was_replanned_ = false;
    move_.emplace(state_, catalog_, ++last_move_, std::move(plan));
  } else {
    state_.resize.last_failure = {};
    failures_in_a_row_ = 0;
  }
}

void Resizer::conclude_move() {
  const Status outcome = state_.resize.last_failure = move_->outcome().value_or(Status());
  const int target = move_->target().rank;
  const bool is_unfit = move_->was_target_unfit();
  move_.reset();
  if (outcome.ok()) failures_in_a_row_ = 0;
  if (outcome.ok()) return;
  // A table was being cleared or loaded, or a shard has failed over.
  if (outcome.code() == Code::busy) return retry_after(first_retry_time);
  ++failures_in_a_row_;
  const bool has_new_plan = was_replanned_;
  state_.context.log.warn("rows could not move to server {}: {}", target, outcome.message());
  const bool is_full = outcome.code() == Code::out_of_memory;
  if ((is_unfit || is_full) && checked_newcomers_.contains(target) &&
      !state_.members.needed_servers().contains(target))
    return turn_away(target, outcome);
  if (is_full || failures_in_a_row_ >= max_failures_of_drain) fail_drains(outcome, false);
  if (!is_full)
    return retry_after(first_retry_time *
                       (1 << std::min(failures_in_a_row_ - 1, max_retry_doublings)));
  // The same plan would only fill the target again, and so fail the workers' calls on it.
  has_work_ = has_new_plan;
}

// After deaths, a server that owns no rows may hold the last copy of some. It must stay for now.
void Resizer::turn_away(int rank, const Status& objection) {
  const Status cause = within(fmt::format("cannot add server {}", rank), objection);
  const auto has_last_copy = [&](const auto& entry) {
    const auto& [shard, copies] = entry;
    return copies.current() == 1 && copies.chain.front().host.rank == rank &&
           state_.members.owns_rows(shard);
  };
  if (std::ranges::none_of(state_.members.copies(), has_last_copy)) return release_(rank, cause);
  state_.resize.last_failure = cause;
  retry_after(first_retry_time * (1 << max_retry_doublings));
}

void Resizer::retry_after(Duration pause) {
  has_work_ = false;
  retry_ = state_.context.at(state_.context.loop.now() + pause, [this] { has_work_ = true; });
}

}  // namespace shardwire
