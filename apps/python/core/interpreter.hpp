// Living with the interpreter: its lock, its signals, its forks and its end.
#pragma once

#include <shardwire/interrupt.hpp>
#include <shardwire/status.hpp>

#include <nanobind/nanobind.h>

#include <memory>

namespace shardwire::python {

namespace nb = nanobind;

/// Lets go of the GIL while it lives. Any call into the library may wait for a loop, or for a hook
/// that needs the GIL, so none is made without it.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { lock(); }

  /// Runs Python's signal handlers. If one raises, its exception stays pending.
  bool check_signals();

 private:
  void lock() const;

  PyThreadState* thread_;
};

/// Runs `work` without the GIL. Its waits end when a signal handler raises, and then this does.
template <class Work>
auto without_gil(const Work& work) {
  auto result = [&] {
    ReleasedGil scope;
    const InterruptCheck check([&scope] { return scope.check_signals(); });
    return work();
  }();
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return result;
}

/// How many forks lie between the first process and this one.
std::uint64_t fork_depth();

/// One of the library's handles. A forked child has none of the threads behind it, and so may
/// neither use nor destroy it.
template <class T>
class Owned {
 public:
  explicit Owned(T value) : value_(std::make_unique<T>(std::move(value))) {}
  Owned(Owned&&) noexcept = default;
  ~Owned() {
    if (is_inherited()) std::ignore = value_.release();
    if (!value_) return;
    const ReleasedGil scope;
    value_.reset();
  }

  bool is_inherited() const { return depth_ != fork_depth(); }

  T& get() const {
    if (!is_inherited()) return *value_;
    throw Error({Code::closed, "this handle belongs to the process that this one was forked from"});
  }

 private:
  std::unique_ptr<T> value_;
  std::uint64_t depth_ = fork_depth();
};

/// A reference that any thread may copy and drop.
std::shared_ptr<nb::object> share(nb::object object);

void adapt_to_interpreter();

}  // namespace shardwire::python
