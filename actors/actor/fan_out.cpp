#include "actors/actor/fan_out.hpp"

namespace shardwire {

FanOut::FanOut(const Context& context, Then then)
    : state_(std::make_shared<State>(State{context, std::move(then)})) {
  context.defer([weak = std::weak_ptr(state_)] {
    if (const auto state = weak.lock()) state->finish_if_complete();
  });
}

Continuation FanOut::add(std::uint64_t target) {
  const std::size_t index = state_->replies.size();
  state_->replies.emplace_back();
  state_->awaited[index] = target;
  return state_->context.then([weak = std::weak_ptr(state_), index](Reply& reply) {
    const auto state = weak.lock();
    if (!state) return;
    state->replies[index] = {nullptr, reply.fate, std::move(reply.status), std::move(reply.frame)};
    state->awaited.erase(index);
    state->finish_if_complete();
  });
}

void FanOut::State::finish_if_complete() {
  if (!then || !awaited.empty()) return;
  Replies all = std::move(replies);
  std::exchange(then, nullptr)(all);
}

std::vector<std::uint64_t> FanOut::awaited() const {
  std::vector<std::uint64_t> targets;
  if (!state_) return targets;
  for (const auto& [index, target] : state_->awaited) targets.push_back(target);
  return targets;
}

Status first_failure(const FanOut::Replies& replies) {
  const auto failed = std::ranges::find_if_not(replies, &Status::ok, &Reply::status);
  return failed == replies.end() ? Status() : failed->status;
}

}  // namespace shardwire
