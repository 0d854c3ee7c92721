#pragma once

#include "actors/runtime/actor.hpp"
#include "proto/failure.hpp"

namespace shardwire {

/// An actor's blocking work. Errands run on a pool, one after the other, and each ends as a
/// message to the actor.
class Errands {
 public:
  explicit Errands(const Context& context)
      : self_(context.self), pool_(context.platform.make_pool(context.loop)) {}

  /// `work` may throw, and must share nothing with the loop while it runs. `then` runs in the
  /// actor.
  void run(Task work, std::function<void(const Status&)> then = nullptr) {
    pool_->run([this, work = std::move(work)]() mutable {
      Status status;
      try {
        std::exchange(work, nullptr)();
      } catch (const std::exception& error) {
        status = failure_from(error);
      }
      self_.send(ErrandDone{std::move(status)});
    });
    continuations_.push_back(std::move(then));
  }

  void on(const ErrandDone& done) {
    const auto then = std::move(continuations_.front());
    continuations_.pop_front();
    if (then) then(done.status);
  }

 private:
  Mailbox self_;
  std::deque<std::function<void(const Status&)>> continuations_;
  std::unique_ptr<Pool> pool_;
};

}  // namespace shardwire
