#include "interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include "records.hpp"

namespace shardwire::python {

// During shutdown, Python unwinds any daemon thread that asks for the GIL. Unwinding through our
// destructors would abort the process, so the thread sleeps until the process exits instead.
void ReleasedGil::lock() const {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    while (true) pause();
  }
}

bool ReleasedGil::check_signals() {
  lock();
  const bool raised = PyErr_CheckSignals() != 0;
  thread_ = PyEval_SaveThread();
  return raised;
}

std::shared_ptr<nb::object> share(nb::object object) {
  return {new nb::object(std::move(object)), [](const nb::object* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            delete held;
          }};
}

void adapt_to_interpreter() {
  pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });
  nb::set_leak_warnings(false);  // Daemon threads and hooks may hold handles until exit.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const nb::object raised = to_python(error.status());
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    }
  });
}

}  // namespace shardwire::python
