#include "actors/scheduler/task.hpp"

#include <algorithm>

#include "proto/failure.hpp"

namespace shardwire {
namespace {

wire::Header end_of_task() {
  wire::Header request;
  request.mutable_end_task();
  return request;
}

class LossTask final : public JobTask {
 public:
  using JobTask::JobTask;

 private:
  void begin() override {
    commit();
    wire::Header request;
    request.set_reset_lost_tables(name_space());
    ask(std::vector(shard_count(), request), [this](FanOut::Answers&) {
      state().lost_shards.clear();
      finish({});
    });
  }
};

// A shard that is committing a load only waits at the first `end_task`, and `finish` sends another.
class CleanupTask final : public JobTask {
 public:
  using JobTask::JobTask;

 private:
  void begin() override {
    ask(std::vector(shard_count(), end_of_task()), [this](FanOut::Answers&) { finish({}); });
  }
};

}  // namespace

JobTask::JobTask(SchedulerState& state, Catalog& catalog, const TaskOrder& order)
    : state_(state),
      catalog_(catalog),
      is_for_cluster_(!order.team),
      team_(order.team.value_or(TeamName())),
      caller_(state.held.hold(
          order.request, [this](HeldRequest&) { give_up(timeout()); },
          [this](HeldRequest&, const Status& cause) { give_up(cause); })) {
  caller_->on_answer = order.then;
}

Status JobTask::timeout() const {
  if (is_pausing()) return {Code::timed_out, last_failure_.message()};
  if (has_started())
    return failure(Code::timed_out, "{} did not finish in time", state_.first_awaited(fan_out_));
  const Status outage = state_.members.outage();
  if (outage.ok())
    return {Code::timed_out, "an earlier save, load or move of rows did not end in time"};
  return failure(Code::timed_out, "no server replaced a dead one in time: {}", outage.message());
}

void JobTask::start() {
  if (const Status outage = state_.members.outage(); !outage.ok()) return give_up(outage);
  shards_ = state_.members.owner_addresses();
  if (shards_.empty()) return give_up({Code::invalid_argument, "the job has no servers"});
  begin();
}

void JobTask::give_up(const Status& cause) {
  if (is_done_) return;
  if (outcome_) return answer(outcome_->first, outcome_->second);
  answer(cause, {});
  if (!is_committed_) stop_attempt();
}

void JobTask::on_server_death(const Status& cause) {
  if (!repairs_loss()) return give_up(cause);
  if (has_started() && !is_committed_ && !outcome_) stop_attempt();
}

// Shard 0 publishes a save, and needs the folder's lock for that.
void JobTask::on_new_primary(ShardId shard) {
  if (!has_started() || outcome_) return;
  if (is_committed_ && (repairs_loss() || shard != shards_.front().id)) return;
  has_seen_failover_ = true;
  stop_attempt();
}

// A former primary keeps the folder's lock until it hears of the failover, or its process ends.
bool JobTask::may_wait_for_former_primary() const {
  const Duration dead_after = state_.members.shape().dead_after;
  return has_seen_failover_ || state_.context.loop.now() < state_.last_failover + (2 * dead_after);
}

void JobTask::retry_later(const Status& last_failure) {
  stop_attempt();
  last_failure_ = last_failure;
  end_of_pause_ = state_.context.at(state_.context.loop.now() + std::chrono::milliseconds(100),
                                    [this] { last_failure_ = {}; });
}

// The queue starts the task again, unless its caller has been answered.
void JobTask::stop_attempt() {
  fan_out_ = {};
  pauses_steps_ = false;
  // A shard serves requests in order, so the next task need not wait for these replies.
  for (const ShardAddress& shard : std::exchange(shards_, {}))
    state_.send(shard, {{end_of_task()}});
  was_committed_before_ |= std::exchange(is_committed_, false);
  is_done_ = caller_->is_answered();
}

void JobTask::await_answers(FanOut::Then then) {
  fan_out_ = state_.gather([this, then = std::move(then)](FanOut::Answers& answers) {
    const auto is_lost = [](const auto& answer) { return answer.fate != Reply::Fate::answered; };
    if (repairs_loss() && std::ranges::any_of(answers, is_lost)) return stop_attempt();
    for (const FanOut::Answer& answer : answers) {
      if (answer.status.ok()) continue;
      if (answer.status.code() == Code::busy && may_wait_for_former_primary())
        return retry_later(answer.status);
      // A save is published by a single shard, which knows whether it took effect.
      if (!repairs_loss() && !is_lost(answer))
        may_have_applied_ = answer.status.may_have_applied() || was_committed_before_;
      return finish(answer.status);
    }
    then(answers);
  });
}

void JobTask::move_state(wire::MoveState request, FanOut::Then then) {
  await_answers(std::move(then));
  wire::Header header;
  *header.mutable_move_state() = std::move(request);
  fan_out_.send(state_.endpoint, caller(), std::move(header));
}

void JobTask::ask(std::vector<wire::Header> requests, FanOut::Then then) {
  await_answers(std::move(then));
  for (std::size_t shard = 0; shard < requests.size(); ++shard)
    state_.ask(fan_out_, shards_.at(shard), std::move(requests[shard]));
}

void JobTask::tell_workers(const wire::Steps& steps,
                           const std::map<TeamName, std::uint64_t>& counts_before, Task then) {
  fan_out_ = state_.gather([then = std::move(then)](FanOut::Answers&) { then(); });
  for (const PeerId worker : state_.members.peers(Role::worker)) {
    const TeamName team = state_.members.find(worker)->team_name();
    wire::Header news;
    *news.mutable_resume_steps() = steps;
    if (counts_before.contains(team) && state_.team_steps[team] != counts_before.at(team))
      news.mutable_resume_steps()->set_team_steps(state_.team_steps[team]);
    if (team.name_space == name_space() && news.resume_steps().ByteSizeLong() != 0)
      fan_out_.send(state_.endpoint, worker, std::move(news));
  }
}

void JobTask::finish(const Status& outcome, wire::Header reply) {
  outcome_.emplace(outcome, std::move(reply));
  pauses_steps_ = false;
  fan_out_ = state_.gather([this](FanOut::Answers&) {
    answer(outcome_->first, outcome_->second);
    is_done_ = true;
  });
  for (const ShardAddress& shard : shards_) state_.ask(fan_out_, shard, end_of_task());
}

void JobTask::answer(const Status& outcome, const wire::Header& reply) {
  caller_->answer(
      outcome.ok() ? outcome : Status(outcome.code(), outcome.message(), may_have_applied_),
      {reply});
}

void fit_steps(google::protobuf::RepeatedField<std::uint64_t>& steps, const JobShape& shape) {
  if (steps.empty()) return;
  const std::uint64_t furthest = std::ranges::max(steps);
  if (shape.is_standing()) steps.Clear();
  steps.Resize(std::max(static_cast<int>(shape.workers), 1), furthest);
}

std::unique_ptr<JobTask> make_loss_task(SchedulerState& state, Catalog& catalog,
                                        const TaskOrder& order) {
  return std::make_unique<LossTask>(state, catalog, order);
}

std::unique_ptr<JobTask> make_cleanup_task(SchedulerState& state, Catalog& catalog) {
  return std::make_unique<CleanupTask>(state, catalog, TaskOrder{});
}

}  // namespace shardwire
