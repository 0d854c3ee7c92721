#pragma once

#include "actors/actor/actor.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Gathers the replies to several requests, and runs a function in the actor when all are in.
/// Destroying or replacing the fan-out cancels that function, but the requests are still sent.
///
///     saving_ = FanOut(context, [](FanOut::Answers& answers) { ... });
///     for (const PeerId shard : shards) saving_.send(endpoint, shard, request);
class FanOut {
 public:
  struct Answer {
    std::uint64_t target;
    std::optional<Reply::Fate> fate{};  ///< Empty until the reply is in.
    Status status{};
    wire::Header header{};
  };
  using Answers = std::vector<Answer>;  ///< In the order of the requests.
  using Then = std::function<void(Answers&)>;

  FanOut() = default;
  /// `then` runs in a later message, even if no request is added. Add them all before the current
  /// handler ends.
  FanOut(const Context& context, Then then);

  /// Adds a request, with `peer` as its target.
  void send(Endpoint& endpoint, PeerId peer, wire::Header request, Time deadline = never) {
    endpoint.request(peer,
                     {.frame = {std::move(request)}, .deadline = deadline, .then = add(peer)});
  }
  /// Returns the continuation for a request that the caller sends. `target` is any number that
  /// names its destination, such as a rank.
  Continuation add(std::uint64_t target);
  /// Stops waiting for a target, whose missing answers count as ok. This may run `then`.
  void give_up_on(std::uint64_t target);
  /// Whether `then` has yet to run.
  bool is_open() const { return state_ && state_->then; }
  /// The targets that have not answered yet.
  std::vector<std::uint64_t> awaited() const;

 private:
  struct State {
    void finish_if_complete();

    const Context& context;
    Then then;
    Answers answers{};
    std::size_t missing = 0;
  };

  std::shared_ptr<State> state_;
};

/// Ok if all answers are.
Status first_failure(const FanOut::Answers& answers);

}  // namespace shardwire
