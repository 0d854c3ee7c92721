#pragma once

#include "actors/actor/actor.hpp"
#include "proto/failure.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Runs an actor's blocking work on another thread, one task at a time and in order.
class BlockingExecutor {
 public:
  explicit BlockingExecutor(const Context& context)
      : context_(context), pool_(context.platform.make_pool(context.loop)) {}

  /// `work` may throw, and must share nothing with the loop while it runs. It is also destroyed on
  /// the other thread. Afterwards `then` runs in the actor, with the exception if there was one.
  void run(Task work, std::function<void(const Status&)> then = nullptr) {
    pool_->run([this, token = token_, work = std::move(work), then = std::move(then)]() mutable {
      Status status;
      try {
        std::exchange(work, nullptr)();
      } catch (const std::exception& error) {
        status = failure_from(error);
      }
      if (then) context_.defer([token, status, next = std::move(then)] { next(status); });
    });
  }

  /// Answers a request with the frame that `work` fills in, or with what it throws.
  void answer(auto& endpoint, const ReturnAddress& to, std::function<void(Frame&)> work) {
    const auto reply = std::make_shared<Frame>();
    run([reply, work = std::move(work)] { work(*reply); },
        [&endpoint, to, reply](const Status& status) {
          status.ok() ? endpoint.reply(to, std::move(*reply)) : endpoint.reply(to, status);
        });
  }

  /// Whether no work and no continuation is left.
  bool is_idle() const { return token_.use_count() == 1; }

 private:
  const Context& context_;
  std::shared_ptr<bool> token_ = std::make_shared<bool>();  // Each task holds it.
  std::unique_ptr<Pool> pool_;
};

}  // namespace shardwire
