#pragma once

#include <shardwire/elements.hpp>
#include <shardwire/status.hpp>

#include <chrono>
#include <coroutine>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

namespace shardwire {

class Call;

struct CallOptions {
  /// The call fails with `timed_out` after this long. Default: the `timeout` setting.
  std::optional<std::chrono::milliseconds> timeout{};
};

struct WireOptions {
  std::optional<std::chrono::milliseconds> timeout{};  ///< As in `CallOptions`.
  /// With `bf16`, float32 values are rounded to bfloat16 for transfer, which halves their size.
  /// Other element types are not affected. Default: the `wire` setting.
  std::optional<Wire> wire{};
};

/// The future of one call, covering all its requests to all shards. Every call ends, at the latest
/// by its deadline. Copies refer to the same call. Thread-safe.
///
/// A call borrows the buffers passed to it until it ends or its last Rpc is destroyed, and never
/// touches them afterwards. When the last Rpc is destroyed, a write finishes from a copy of its
/// input, a save continues, and any other call is cancelled. If such a write or save fails, the
/// worker's next `flush`, `barrier` or `close` returns the error, and for a write so does `save`.
/// A call with a continuation (see `then`) keeps running, and keeps its buffers, without an Rpc.
class [[nodiscard]] Rpc {
 public:
  /// An Rpc without a call: it is ready, its status is ok and its id is 0.
  Rpc() = default;
  Rpc(const Rpc& other) : Rpc(other.call_) {}
  Rpc(Rpc&& other) noexcept = default;
  Rpc& operator=(Rpc other) noexcept {
    call_.swap(other.call_);
    return *this;
  }
  ~Rpc();

  /// The call's id, for `Worker::find`. Unique within the worker.
  std::uint64_t id() const;

  bool ready() const;  ///< Whether the call has ended.

  /// Blocks until the call ends. In a continuation, returns `would_deadlock` instead of blocking.
  Status wait() const;

  /// Runs `continuation` on the worker's event loop when the call has ended. It may start calls but
  /// not wait for them, and it delays all other calls while it runs. If the worker has closed,
  /// `continuation` runs immediately on this thread.
  ///
  ///     items.pull(keys, rows).then([&](sw::Status status) { ... });
  void then(std::function<void(Status)> continuation) const;

  /// Ends the call with `cancelled`, unless it has already ended. The Rpc is then ready.
  void cancel() const;

  /// `sw::Status status = co_await rpc;` resumes as a continuation, under the rules of `then`.
  bool await_ready() const { return ready(); }
  void await_suspend(std::coroutine_handle<> coroutine) const {
    then([coroutine](const Status&) { coroutine.resume(); });
  }
  Status await_resume() const { return wait(); }

 private:
  friend class Session;
  friend Result<std::size_t> wait_any(std::span<const Rpc> rpcs);

  explicit Rpc(std::shared_ptr<Call> call);

  std::shared_ptr<Call> call_;
};

/// Waits for all the calls, and returns the first failure in list order, or ok.
Status wait_all(std::span<const Rpc> rpcs);

/// Waits until any of the calls has ended, and returns its index. All must belong to one worker.
Result<std::size_t> wait_any(std::span<const Rpc> rpcs);

}  // namespace shardwire
