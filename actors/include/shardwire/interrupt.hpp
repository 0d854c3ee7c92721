#pragma once

#include <functional>

namespace shardwire {

/// While it lives, the blocking calls of this thread ask `should_stop` at least ten times a second.
/// So does a very large call while it is prepared. Once that says yes, they all give `cancelled` in
/// place of waiting. An `Rpc` that was being waited for goes on. It is never asked on a loop, so it
/// may take locks.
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
