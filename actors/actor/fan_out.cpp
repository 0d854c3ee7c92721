#include "actors/actor/fan_out.hpp"

namespace shardwire {

FanOut::FanOut(const Context& context, Then then)
    : state_(std::make_shared<State>(State{context, std::move(then)})) {
  context.defer([weak = std::weak_ptr(state_)] {
    if (const auto state = weak.lock()) state->finish_if_complete();
  });
}

Continuation FanOut::add(std::uint64_t target) {
  const std::size_t index = state_->answers.size();
  state_->answers.push_back({target});
  ++state_->missing;
  return state_->context.then([weak = std::weak_ptr(state_), index, target](Reply& reply) {
    const auto state = weak.lock();
    if (!state || !state->then || state->answers[index].fate) return;
    state->answers[index] = {target, reply.fate, reply.status, std::move(reply.frame.header)};
    --state->missing;
    state->finish_if_complete();
  });
}

void FanOut::give_up_on(std::uint64_t target) {
  if (!is_open()) return;
  for (Answer& answer : state_->answers) {
    if (answer.target != target || answer.fate) continue;
    answer.fate = Reply::Fate::unknown;
    --state_->missing;
  }
  std::shared_ptr(state_)->finish_if_complete();  // A copy, as `then` may destroy this fan-out.
}

void FanOut::State::finish_if_complete() {
  if (!then || missing != 0) return;
  Answers all = std::move(answers);
  std::exchange(then, nullptr)(all);
}

std::vector<std::uint64_t> FanOut::awaited() const {
  std::vector<std::uint64_t> targets;
  for (std::size_t i = 0; is_open() && i < state_->answers.size(); ++i) {
    if (!state_->answers[i].fate) targets.push_back(state_->answers[i].target);
  }
  return targets;
}

Status first_failure(const FanOut::Answers& answers) {
  const auto failed = std::ranges::find_if_not(answers, &Status::ok, &FanOut::Answer::status);
  return failed == answers.end() ? Status() : failed->status;
}

}  // namespace shardwire
