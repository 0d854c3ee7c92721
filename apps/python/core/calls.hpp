#pragma once

#include <shardwire/rpc.hpp>

#include "interpreter.hpp"

namespace shardwire::python {

class Notifier;

/// An Rpc, with the Python objects whose memory it has been lent.
class PendingCall {
 public:
  /// `start` runs without the GIL, and gives the Rpc.
  template <class Start, class... Lent>
  explicit PendingCall(const Start& start, Lent... lent)
      : lent_(std::make_shared<std::tuple<Lent...>>(std::move(lent)...)), rpc_(unlocked(start)) {}
  PendingCall(PendingCall&& other) noexcept
      : lent_(std::move(other.lent_)),
        rpc_(std::move(other.rpc_)),
        is_watched_(std::exchange(other.is_watched_, false)) {}
  ~PendingCall();

  const Rpc& rpc() const { return rpc_.get(); }
  void wait() const;
  /// Waits. If that is interrupted, it drops the Rpc at once, as a traceback would not.
  void finish();
  void cancel() const;
  void notify(const std::shared_ptr<Notifier>& notifier, std::uint64_t token);

 private:
  std::shared_ptr<void> lent_;
  Owned<Rpc> rpc_;
  bool is_watched_ = false;
};

void bind_calls(nb::module_& module);

}  // namespace shardwire::python
