#include "actors/runtime/waiting.hpp"

#include <utility>

namespace shardwire {

class Waiting {
 public:
  static inline thread_local InterruptCheck* check = nullptr;

  static Code until(Loop& loop, const Condition& done, Time deadline) {
    if (check == nullptr) return loop.run_until(done, deadline) ? Code::ok : Code::timed_out;
    while (!check->has_fired_) {
      const Time next_look = std::min(deadline, loop.now() + std::chrono::milliseconds(50));
      if (loop.run_until(done, next_look)) return Code::ok;
      if (next_look == deadline) return Code::timed_out;
      check->has_fired_ = check->should_stop_();
    }
    return done() ? Code::ok : Code::cancelled;
  }

  static bool is_interrupted() {
    if (check == nullptr) return false;
    if (!check->has_fired_) check->has_fired_ = check->should_stop_();
    return check->has_fired_;
  }
};

InterruptCheck::InterruptCheck(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)), outer_(std::exchange(Waiting::check, this)) {}

InterruptCheck::~InterruptCheck() { Waiting::check = outer_; }

void throw_if_interrupted() {
  if (Waiting::is_interrupted())
    throw Error({Code::cancelled, "the call was interrupted before it was sent"});
}

Code wait_until(Loop& loop, const Condition& done, Time deadline) {
  return Waiting::until(loop, done, deadline);
}

}  // namespace shardwire
