#pragma once

#include "actors/actor/actor.hpp"
#include "proto/failure.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// An actor's blocking work. Errands run on a pool, one after the other, and each ends as a
/// message to the actor.
class BlockingExecutor {
 public:
  BlockingExecutor(const Context& context, Endpoint& endpoint)
      : self_(context.self), endpoint_(endpoint), pool_(context.platform.make_pool(context.loop)) {}

  /// `work` may throw, and must share nothing with the loop while it runs. `then` runs in the
  /// actor.
  void run(Task work, std::function<void(const Status&)> then = nullptr) {
    Task task = [this, work = std::move(work)]() mutable {
      Status status;
      try {
        std::exchange(work, nullptr)();
      } catch (const std::exception& error) {
        status = failure_from(error);
      }
      self_.send(ErrandDone{this, std::move(status)});
    };
    continuations_.push_back(std::move(then));
    try {
      pool_->run(std::move(task));
    } catch (...) {
      continuations_.pop_back();
      throw;
    }
  }

  /// Answers a request with what `work` puts in the reply, or with its failure.
  void answer(const ReturnAddress& to, std::function<void(wire::Header&)> work) {
    const auto reply = std::make_shared<Frame>();
    run([reply, work = std::move(work)] { work(reply->header); },
        [this, to, reply](const Status& status) {
          status.ok() ? endpoint_.reply(to, std::move(*reply)) : endpoint_.reply(to, status);
        });
  }

  void on(const ErrandDone& done) {
    const auto then = std::move(continuations_.front());
    continuations_.pop_front();
    if (then) then(done.status);
  }

 private:
  Mailbox self_;
  Endpoint& endpoint_;
  std::deque<std::function<void(const Status&)>> continuations_;
  std::unique_ptr<Pool> pool_;
};

}  // namespace shardwire
