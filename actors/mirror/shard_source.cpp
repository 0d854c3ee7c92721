#include "actors/mirror/shard_source.hpp"

#include "actors/protocol/mirror_requests.hpp"

namespace shardwire {

void ShardSource::follow(PartitionSet partitions, Time mirror_fresh_as_of) {
  for (std::size_t i = 0; i < partitions.size(); ++i) {
    if (partitions[i] == followed_[i]) continue;
    renewed_[i] = partitions[i];
    has_lost_ |= !partitions[i];
    if (!partitions[i]) continue;
    has_gained_ = has_renewals_ = true;
    fresh_as_of_ = mirror_fresh_as_of;
  }
  followed_ = std::move(partitions);
  followed_mask_ = to_mask(followed_);
}

wire::Follow ShardSource::next_request(Time now) {
  if (!asked_at_) asked_at_ = now;
  has_gained_ = has_lost_ = false;
  wire::Follow request;
  request.set_after(after_);
  request.set_followed(followed_mask_);
  if (has_renewals_) request.set_renewed(to_mask(renewed_));
  return request;
}

bool ShardSource::accept(const wire::RowChanges& changes) {
  if (has_lost_) return false;
  after_ = changes.number();
  if (changes.begins_pass()) pass_began_ = asked_at_.value_or(Time::min());
  asked_at_.reset();
  is_in_pass_ = !changes.ends_pass();
  if (has_gained_) return true;
  if (std::exchange(has_renewals_, false)) renewed_.assign(renewed_.size(), false);
  if (changes.ends_pass()) ended_pass_began_ = pass_began_;
  return true;
}

void ShardSource::start_over(std::uint64_t after) {
  after_ = after;
  ended_pass_began_.reset();
}

void ShardSource::confirm() {
  if (ended_pass_began_) fresh_as_of_ = std::max(fresh_as_of_, *ended_pass_began_);
  ended_pass_began_.reset();
}

}  // namespace shardwire
