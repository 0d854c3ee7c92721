#include "actors/runtime/waiting.hpp"

#include <utility>

namespace shardwire {

class Waiting {
 public:
  static inline thread_local InterruptCheck* check = nullptr;

  static bool has_fired() { return check->has_fired_; }
  static bool poll() { return check->has_fired_ = has_fired() || check->should_stop_(); }
};

InterruptCheck::InterruptCheck(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)), outer_(std::exchange(Waiting::check, this)) {}

InterruptCheck::~InterruptCheck() { Waiting::check = outer_; }

void throw_if_interrupted() {
  if (Waiting::check != nullptr && Waiting::poll())
    throw Error({Code::cancelled, "the call was interrupted before it was sent"});
}

Code wait_until(Loop& loop, const Condition& done, Time deadline) {
  if (Waiting::check == nullptr) return loop.run_until(done, deadline) ? Code::ok : Code::timed_out;
  for (; !Waiting::has_fired(); Waiting::poll()) {
    const Time next_look = std::min(deadline, loop.now() + std::chrono::milliseconds(50));
    if (loop.run_until(done, next_look)) return Code::ok;
    if (next_look == deadline) return Code::timed_out;
  }
  return done() ? Code::ok : Code::cancelled;
}

}  // namespace shardwire
