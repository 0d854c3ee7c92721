// What a follower tells its user: how fresh the mirror is, and what keeps it from being fresher.
#include "actors/mirror/follower.hpp"

namespace shardwire {
namespace {

// A failover or a move is over sooner.
constexpr Duration unreported_trouble_time = std::chrono::seconds(2);

}  // namespace

void Follower::add(std::shared_ptr<MirrorWait> wait) {
  const Time now = context_.loop.now();
  const Time needs = wait->step == 0 ? now : never;
  Wait& added = waits_.emplace_back(Wait{std::move(wait), now, needs});
  added.deadline = context_.at(added.user->deadline, [this, &added] {
    added.user->end(timeout_of(added));
    publish_freshness();
  });
  poll();
}

void Follower::publish_freshness() {
  if (!shards_.empty()) {
    Time oldest = never;
    for (const auto& [id, shard] : shards_) oldest = std::min(oldest, shard.source.fresh_as_of());
    table_->fresh_as_of = std::max(table_->fresh_as_of.load(), oldest);
  }
  std::erase_if(waits_, [this](const Wait& wait) {
    if (wait.needs <= table_->fresh_as_of.load()) wait.user->end({});
    return wait.user->has_ended.load();
  });
}

void Follower::end_waits(const Status& cause) {
  for (const Wait& wait : std::exchange(waits_, {})) wait.user->end(cause);
}

// While the shards answer, the scheduler is not needed.
Status Follower::last_failure() const {
  for (const auto& [id, shard] : shards_) {
    if (!shard.last_failure.ok())
      return location_failure_.ok() ? shard.last_failure : location_failure_;
  }
  return shards_.empty() ? location_failure_ : Status();
}

void Follower::report_failure() {
  const Status cause = last_failure();
  const Time now = context_.loop.now();
  if (cause.ok()) {
    trouble_since_.reset();
    if (std::exchange(reported_, std::nullopt))
      context_.log.info("the mirror of table {:?} is following it again", table_->name);
    return;
  }
  if (!trouble_since_) trouble_since_ = now;
  if (now - *trouble_since_ < unreported_trouble_time ||
      std::exchange(reported_, cause.code()) == cause.code())
    return;
  context_.log.warn("the mirror of table {:?} gets no changes, and keeps trying: {}", table_->name,
                    cause.message());
}

Status Follower::timeout_of(const Wait& wait) const {
  const Status cause = wait.needs == never ? location_failure_ : last_failure();
  if (!cause.ok()) return {Code::timed_out, cause.message()};
  if (wait.needs == never)
    return failure(Code::timed_out,
                   "the job has taken {} steps, and not yet {}; only `step` calls count", steps_,
                   wait.user->step);
  return failure(Code::timed_out, "it did not catch up in time, and has {} rows so far",
                 table_->rows ? table_->rows->size() : 0);
}

}  // namespace shardwire
