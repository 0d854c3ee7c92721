#include "calls.hpp"

#include <nanobind/stl/vector.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <system_error>

#include "bindings.hpp"

namespace shardwire::python {

/// Tells an asyncio loop which calls have ended. A continuation must not wait for the GIL, or one
/// long Python operation would hold up the worker's heartbeats.
class Notifier {
 public:
  Notifier() {
    if (descriptor_ < 0) throw std::system_error(errno, std::system_category(), "eventfd");
  }
  Notifier(const Notifier&) = delete;
  Notifier& operator=(const Notifier&) = delete;
  ~Notifier() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  void push(std::uint64_t token) {
    const std::scoped_lock lock(mutex_);
    tokens_.push_back(token);
    eventfd_write(descriptor_, 1);
  }

  std::vector<std::uint64_t> take() {
    const std::scoped_lock lock(mutex_);
    eventfd_t count = 0;
    eventfd_read(descriptor_, &count);
    return std::exchange(tokens_, {});
  }

 private:
  int descriptor_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  std::mutex mutex_;
  std::vector<std::uint64_t> tokens_;
};

// Cancel an awaited call: its continuation would keep it running on buffers that are being freed.
PendingCall::~PendingCall() {  // NOLINT(bugprone-exception-escape): it is not inherited.
  if (is_watched_ && !rpc_.is_inherited()) cancel();
}

void PendingCall::wait() const {
  without_gil([&call = rpc()] { return call.wait(); }).value();
}

void PendingCall::finish() {
  without_gil([&call = rpc_.get()] { return std::exchange(call, {}).wait(); }).value();
}

void PendingCall::cancel() const {
  const Rpc& call = rpc();
  const ReleasedGil scope;
  call.cancel();
}

void PendingCall::notify(const std::shared_ptr<Notifier>& notifier, std::uint64_t token) {
  const Rpc& call = rpc();
  is_watched_ = true;
  const ReleasedGil scope;
  call.then([notifier, token](const Status&) { notifier->push(token); });
}

void bind_calls(nb::module_& module) {
  // Wraps a plain shared_ptr, since one from nanobind would take the GIL on the event loop to free.
  struct Shared {
    std::shared_ptr<Notifier> pointer = std::make_shared<Notifier>();
  };
  nb::class_<Shared>(module, "Notifier")
      .def(nb::init())
      .def("fileno", [](const Shared& self) { return self.pointer->descriptor(); })
      .def("take", [](const Shared& self) { return self.pointer->take(); });
  nb::class_<PendingCall>(module, "Call")
      .def("id", [](const PendingCall& self) { return self.rpc().id(); })
      .def("ready", [](const PendingCall& self) { return self.rpc().ready(); })
      .def("wait", &PendingCall::wait)
      .def("finish", &PendingCall::finish)
      .def("cancel", &PendingCall::cancel)
      .def("notify", [](PendingCall& self, const Shared& notifier, std::uint64_t token) {
        self.notify(notifier.pointer, token);
      });
}

}  // namespace shardwire::python
