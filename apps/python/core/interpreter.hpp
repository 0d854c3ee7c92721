// Handles the GIL, Python's signal handlers, forks and interpreter shutdown.
#pragma once

#include <shardwire/interrupt.hpp>
#include <shardwire/status.hpp>

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>

namespace shardwire::python {

namespace nb = nanobind;

/// Releases the GIL while in scope. Calls into the library must not hold the GIL, because they may
/// wait for an event loop, or for a hook that needs the GIL.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { lock(); }

  /// Runs Python's signal handlers. Returns whether one raised, leaving its exception pending.
  bool check_signals();

 private:
  void lock() const;

  PyThreadState* thread_;
};

/// Runs `work` without the GIL. A signal handler's exception interrupts its waits and propagates.
template <class Work>
auto without_gil(const Work& work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    without_gil([&] { return work(), true; });
  } else {
    try {
      auto result = [&] {
        ReleasedGil scope;
        const InterruptCheck check([&scope] { return scope.check_signals(); });
        return work();
      }();
      if (PyErr_Occurred() == nullptr) return result;
    } catch (const Error&) {
      if (PyErr_Occurred() == nullptr)
        throw;  // Otherwise it only says that a wait was interrupted.
    }
    throw nb::python_error();
  }
}

/// How many forks lie between the first process and this one.
inline std::uint64_t fork_depth = 0;

/// Owns a library handle. A forked child lacks the threads behind the handle, so there `get` throws
/// and the destructor leaks it.
template <class T>
class Owned {
 public:
  explicit Owned(T value) : value_(std::make_unique<T>(std::move(value))) {}
  /// For a handle that a forked child can use.
  static Owned without_threads(T value) {
    Owned owned(std::move(value));
    owned.depth_.reset();
    return owned;
  }
  Owned(Owned&&) noexcept = default;
  ~Owned() {
    if (is_inherited()) std::ignore = value_.release();
    if (!value_) return;
    const ReleasedGil scope;
    value_.reset();
  }

  bool is_inherited() const { return depth_.value_or(fork_depth) != fork_depth; }

  T& get() const {
    if (!is_inherited()) return *value_;
    throw Error({Code::closed, "a forked process cannot use a handle that its parent created"});
  }

 private:
  std::unique_ptr<T> value_;
  std::optional<std::uint64_t> depth_ = fork_depth;
};

/// Wraps a Python reference so that any thread may copy and drop it without holding the GIL.
std::shared_ptr<nb::object> share(nb::object object);

void adapt_to_interpreter();

}  // namespace shardwire::python
