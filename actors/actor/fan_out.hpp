#pragma once

#include "actors/actor/actor.hpp"

namespace shardwire {

/// Gathers the replies to several requests, and runs a function in the actor when all are in.
/// Destroying or replacing the fan-out cancels that function, but the requests are still sent.
///
///     saving_ = FanOut(context, [](FanOut::Replies& replies) { ... });
///     for (PeerId shard : shards) endpoint.request(shard, {.frame = ..., .then =
///     saving_.add(shard)});
class FanOut {
 public:
  using Replies = std::vector<Reply>;  ///< In the order of the calls of `add`.
  using Then = std::function<void(Replies&)>;

  FanOut() = default;
  /// `then` runs in a later message, even if no request is added.
  FanOut(const Context& context, Then then);

  /// Returns the continuation for one more request. Add them all before the current handler ends.
  /// `target` is the caller's name for the request's destination, such as a peer or a rank.
  Continuation add(std::uint64_t target);

  /// Whether `then` has yet to run.
  bool is_open() const { return state_ && state_->then; }
  /// The targets that have not answered yet.
  std::vector<std::uint64_t> awaited() const;

 private:
  struct State {
    void finish_if_complete();

    const Context& context;
    Then then;
    Replies replies{};
    std::map<std::size_t, std::uint64_t> awaited{};  // Targets, by index in `replies`.
  };

  std::shared_ptr<State> state_;
};

/// Ok if all replies are.
Status first_failure(const FanOut::Replies& replies);

}  // namespace shardwire
