#pragma once

#include <functional>

namespace shardwire {

/// Makes this thread's blocking calls interruptible while the object exists. They poll
/// `should_stop` at least ten times a second, as does the preparation of a very large call. Once it
/// returns true, they all return `cancelled` instead of waiting, but an `Rpc` that was being waited
/// for keeps running. `should_stop` is never called on an event loop, so it may take locks.
///
///     const sw::InterruptCheck check([] { return got_sigint.load(); });
class InterruptCheck {
 public:
  explicit InterruptCheck(std::function<bool()> should_stop);
  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;
  ~InterruptCheck();

 private:
  friend class Waiting;

  std::function<bool()> should_stop_;
  InterruptCheck* outer_;
  bool has_fired_ = false;
};

}  // namespace shardwire
