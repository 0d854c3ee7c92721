#include "actors/scheduler/task.hpp"

#include <algorithm>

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
    decide();
    wire::Header request;
    request.set_accept_loss(number());
    ask(FanOut::ask_all(shards(), request), [this](FanOut::Replies&) { finish({}); });
  }
};

}  // namespace

void JobTask::start() {
  if (!job_.outage.ok()) return give_up(job_.outage);
  shards_ = job_.roster.shards();
  if (shards_.empty()) return give_up({Code::invalid_argument, "the job has no servers"});
  begin();
}

void JobTask::give_up(const Status& cause) {
  if (is_done_) return;
  if (outcome_) return answer(outcome_->first, outcome_->second);
  answer(cause, {});
  if (!is_decided_) stop_attempt();
}

void JobTask::on_server_death(const Status& cause) {
  if (!ends_outages()) return give_up(cause);
  if (has_started() && !is_decided_ && !outcome_) stop_attempt();
}

void JobTask::stop_attempt() {
  job_.rounds.forget(round_);
  // A shard takes requests in order, so nothing need wait for this.
  job_.rounds.start(FanOut::ask_all(std::exchange(shards_, {}), end_of_task()),
                    [](FanOut::Replies&) {});
  is_decided_ = false;
  is_done_ = is_answered_;
}

void JobTask::ask(std::vector<FanOut::Ask> asks, FanOut::Then then) {
  round_ = job_.rounds.start(std::move(asks), [this, then = std::move(then)](auto& replies) {
    const auto is_lost = [](const Reply& reply) { return reply.fate != Reply::Fate::answered; };
    if (ends_outages() && std::ranges::any_of(replies, is_lost)) return stop_attempt();
    for (const Reply& reply : replies) {
      if (reply.status.ok()) continue;
      // A save is decided by one shard, which knows how far it got.
      if (!ends_outages() && !is_lost(reply)) may_have_applied_ = reply.status.may_have_applied();
      return finish(reply.status);
    }
    then(replies);
  });
}

void JobTask::tell_workers(const wire::Header& news, Task then) {
  const std::vector<PeerId> workers = job_.roster.worker_peers();
  if (workers.empty()) return then();
  round_ = job_.rounds.start(FanOut::ask_all(workers, news),
                             [then = std::move(then)](FanOut::Replies&) { then(); });
}

void JobTask::finish(const Status& outcome, wire::Header reply) {
  outcome_.emplace(outcome, std::move(reply));
  round_ = job_.rounds.start(FanOut::ask_all(shards_, end_of_task()), [this](FanOut::Replies&) {
    answer(outcome_->first, outcome_->second);
    is_done_ = true;
  });
}

void JobTask::answer(const Status& outcome, const wire::Header& reply) {
  if (std::exchange(is_answered_, true)) return;
  if (outcome.ok()) return job_.endpoint.reply(asker_, Frame{reply});
  job_.endpoint.reply(asker_, Status(outcome.code(), outcome.message(), may_have_applied_));
}

void fit_steps(wire::Generation::Table& table, const JobShape& shape) {
  auto& steps = *table.mutable_steps();
  if (steps.empty()) return;
  const std::uint64_t furthest = std::ranges::max(steps);
  if (shape.is_standing()) steps.Clear();
  steps.Resize(std::max(static_cast<int>(shape.workers), 1), furthest);
}

std::unique_ptr<JobTask> make_loss_task(RunningJob& job, const ReturnAddress& asker,
                                        std::uint64_t number) {
  return std::make_unique<LossTask>(job, asker, number);
}

}  // namespace shardwire
