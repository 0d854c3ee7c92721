#pragma once

#include "actors/actor/platform.hpp"

namespace shardwire {

/// Runs each task on the simulated loop, after a random delay.
class SimulatedPool final : public Pool {
 public:
  explicit SimulatedPool(Loop& loop) : loop_(loop) {}

  void run(Task task) override {
    tasks_.push_back(std::move(task));
    if (tasks_.size() == 1) await_next();
  }

 private:
  void await_next() {
    timer_ = loop_.at(loop_.now() + std::chrono::microseconds(1 + (loop_.random() % 2000)), [this] {
      tasks_.front()();
      tasks_.pop_front();
      if (!tasks_.empty()) await_next();
    });
  }

  Loop& loop_;
  std::deque<Task> tasks_;
  Timer timer_;
};

inline std::unique_ptr<Pool> make_simulated_pool(Loop& loop) {
  return std::make_unique<SimulatedPool>(loop);
}

}  // namespace shardwire
