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
  /// The call ends with `timed_out` after this long. By default, the `timeout` setting.
  std::optional<std::chrono::milliseconds> timeout{};
};

struct WireOptions {
  std::optional<std::chrono::milliseconds> timeout{};
  /// With `bf16`, float32 values are rounded to travel in half the bytes. By default, the `wire`
  /// setting. Other types are not affected.
  std::optional<Wire> wire{};
};

/// The future of one call, over all its chunks on all shards. Every call ends, by its deadline at
/// the latest. Copies share the call, and any thread may use them.
///
/// A call's buffers are lent to it until it ends or its last Rpc is destroyed, and are never
/// touched after that. Destroying the last Rpc lets a write finish from a copy, lets a save finish,
/// and cancels any other call. An error of theirs that nobody saw comes from the worker's next
/// `flush`, `barrier` or `close`, and a write's also from `save`. A call with a continuation is
/// left alone, and keeps its buffers.
class [[nodiscard]] Rpc {
 public:
  /// Stands for no call: ready, ok, and with id 0.
  Rpc() = default;
  Rpc(const Rpc& other) : Rpc(other.call_) {}
  Rpc(Rpc&& other) noexcept = default;
  Rpc& operator=(Rpc other) noexcept {
    call_.swap(other.call_);
    return *this;
  }
  ~Rpc();

  /// Unique within the worker. `Worker::find` takes it.
  std::uint64_t id() const;

  bool ready() const;

  /// Blocks until the call ends. In a continuation, gives `would_deadlock` unless it is ready.
  Status wait() const;

  /// Has the worker's loop run `continuation` once the call has ended. It may start calls, but
  /// not wait for them, and it holds up all other calls while it runs. After the worker has
  /// closed, it runs at once on this thread.
  ///
  ///     items.pull(keys, rows).then([&](sw::Status status) { ... });
  void then(std::function<void(Status)> continuation) const;

  /// Ends the call with `cancelled`, unless it has ended. It is ready when this returns.
  void cancel() const;

  /// `sw::Status status = co_await rpc;` resumes as a continuation does.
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

/// Waits for all, and gives the failure of the first in the list that failed.
Status wait_all(std::span<const Rpc> rpcs);

/// Waits until one is ready, and gives its index. They must be calls of one worker.
Result<std::size_t> wait_any(std::span<const Rpc> rpcs);

}  // namespace shardwire
