#pragma once

#include <shardwire/starts.hpp>

#include "arguments.hpp"
#include "interpreter.hpp"

namespace shardwire::python {

class Notifier;

/// An Rpc that keeps alive the Python objects whose memory it uses.
class PendingCall {
 public:
  /// `start` runs without the GIL, and returns the Rpc.
  template <class Start, class... Lent>
  explicit PendingCall(const Start& start, Lent... lent)
      : lent_(std::make_shared<std::tuple<Lent...>>(std::move(lent)...)),
        rpc_(without_gil(start)) {}
  PendingCall(PendingCall&& other) noexcept
      : lent_(std::move(other.lent_)),
        rpc_(std::move(other.rpc_)),
        is_watched_(std::exchange(other.is_watched_, false)) {}
  ~PendingCall();

  const Rpc& rpc() const { return rpc_.get(); }
  void wait() const;
  /// Waits, and drops the Rpc even if interrupted, since a traceback could keep this object alive.
  void finish();
  void cancel() const;
  void notify(const std::shared_ptr<Notifier>& notifier, std::uint64_t token);

 private:
  std::shared_ptr<void> lent_;
  Owned<Rpc> rpc_;
  bool is_watched_ = false;
};

/// Binds a method of `Handle` that takes only a timeout, and returns an Rpc.
template <class Handle, auto method>
PendingCall start_call(const Owned<Handle>& self, Seconds timeout) {
  return PendingCall([&] { return std::invoke(method, self.get(), options_of(timeout)); });
}

/// Returns a call, and a function that returns its result on success. `start` returns a `Started`.
template <class Start, class Convert = std::identity>
std::pair<PendingCall, nb::object> call_with_result(const Start& start, Convert convert = {}) {
  decltype(start().value) value;
  PendingCall call([&] {
    auto started = start();
    value = std::move(started.value);
    return std::move(started.rpc);
  });
  const auto kept = std::make_shared<Owned<decltype(value)>>(std::move(value));
  return {std::move(call),
          nb::cpp_function([kept, convert] { return nb::cast(convert(kept->get()())); })};
}

}  // namespace shardwire::python
