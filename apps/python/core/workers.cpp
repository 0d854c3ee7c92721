#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.hpp"
#include "bindings.hpp"
#include "calls.hpp"
#include "slots_cache.hpp"

namespace shardwire::python {
namespace {

using WorkerHandle = Owned<Worker>;

WorkerHandle join_job(const SettingTexts& texts, const nb::dict& hooks) {
  const Settings settings = settings_of(texts);
  Extensions extensions;
  for (const auto [type, hook] : hooks) {
    add_hook(extensions, type, [hook = share(nb::borrow(hook))](const Event& event) {
      const nb::gil_scoped_acquire gil;
      try {
        (*hook)(to_python(event));
      } catch (nb::python_error& error) {
        error.discard_as_unraisable(*hook);
      }
    });
  }
  return WorkerHandle(without_gil([&] { return join(settings, extensions); }).value());
}

template <class Array>
using GivenBatches = std::vector<std::tuple<const Owned<Table>*, BagArrays, Array>>;

template <class Float, class Array>
std::vector<TableBatch<Float>> batches_of(const GivenBatches<Array>& given) {
  std::vector<TableBatch<Float>> batches;
  for (const auto& [table, arrays, rows] : given) {
    const Bags bags = bags_of(arrays);
    batches.push_back({table->get(), bags, span_of<Float>(rows)});
    if (!std::get<1>(arrays)) batches.back().keys = bags.keys;
  }
  return batches;
}

PendingCall pull_several(const WorkerHandle& self, const GivenBatches<Output>& given, bool create,
                         Seconds timeout, const Name& wire) {
  const auto batches = batches_of<float>(given);
  const PullOptions options = options_of(timeout, wire, create);
  return PendingCall([&] { return self.get().pull(batches, options); }, given);
}

PendingCall update_several(const WorkerHandle& self, const GivenBatches<Input>& given,
                           Seconds timeout, const Name& wire) {
  const auto batches = batches_of<const float>(given);
  const WireOptions options = options_of(timeout, wire);
  return PendingCall([&] { return self.get().update(batches, options); }, given);
}

PendingCall enter_barrier(const WorkerHandle& self, const std::string& name,
                          std::optional<int> count, const std::vector<nb::str>& roles,
                          Seconds timeout) {
  BarrierOptions options{.count = count, .timeout = timeout_of(timeout)};
  for (const nb::str& role : roles) options.roles.push_back(enum_from<Role>(role));
  return PendingCall([&] { return self.get().barrier(name, options); });
}

/// Calls a blocking method with `given` and a timeout.
template <auto method, class... Given>
auto call_blocking(const WorkerHandle& self, Seconds timeout, const Given&... given) {
  return without_gil([&] { return (self.get().*method)(given..., options_of(timeout)); }).value();
}

template <auto method>
nb::list list_of(const WorkerHandle& self, Seconds timeout) {
  nb::list entries;
  for (const auto& entry : call_blocking<method>(self, timeout)) entries.append(to_python(entry));
  return entries;
}

}  // namespace

void bind_workers(nb::module_& module) {
  nb::class_<Owned<Node>>(module, "Scheduler")
      .def_static("start",
                  [](const SettingTexts& texts) {
                    const Settings settings = settings_of(texts);
                    return Owned(without_gil([&] { return start_scheduler(settings); }).value());
                  })
      .def("address", [](const Owned<Node>& self) { return self.get().address(); })
      .def("ended",
           [](const Owned<Node>& self) { return self.is_inherited() || self.get().ended(); });

  nb::class_<WorkerHandle> worker(module, "Worker");
  bind_saves(worker);
  worker.def_static("join", join_job)
      .def("rank", [](const WorkerHandle& self) { return self.get().rank(); })
      .def("size", [](const WorkerHandle& self) { return self.get().size(); })
      .def("team", [](const WorkerHandle& self) { return to_python(self.get().team()); })
      .def("steps", [](const WorkerHandle& self) { return self.get().steps(); })
      .def("table",
           [](const WorkerHandle& self, nb::handle given, Seconds timeout) {
             return Owned(call_blocking<&Worker::table>(self, timeout, definition_from(given)));
           })
      .def("replace_table",
           [](const WorkerHandle& self, nb::handle given, Seconds timeout) {
             return Owned(
                 call_blocking<&Worker::replace_table>(self, timeout, definition_from(given)));
           })
      .def("find_table",
           [](const WorkerHandle& self, const std::string& name, Seconds timeout) {
             return Owned(call_blocking<&Worker::find_table>(self, timeout, name));
           })
      .def("tables", list_of<&Worker::tables>)
      .def("namespace", [](const WorkerHandle& self) { return to_python(self.get().name_space()); })
      .def("namespaces", list_of<&Worker::namespaces>)
      .def("drop_namespace",
           [](const WorkerHandle& self, const std::string& name, Seconds timeout) {
             call_blocking<&Worker::drop_namespace>(self, timeout, name);
           })
      .def("pull", pull_several)
      .def("update", update_several)
      .def("step", start_call<Worker, &Worker::step>)
      .def("flush", start_call<Worker, &Worker::flush>)
      .def("barrier", enter_barrier)
      .def("accept_loss",
           [](const WorkerHandle& self, Seconds timeout) {
             call_blocking<&Worker::accept_loss>(self, timeout);
           })
      .def("dead_nodes", list_of<&Worker::dead_nodes>)
      .def("world", [](const WorkerHandle& self) { return Owned(self.get().world()); })
      .def("group",
           [](const WorkerHandle& self, std::vector<int> ranks) {
             return Owned(self.get().group(std::move(ranks)).value());
           })
      .def("statistics",
           [](const WorkerHandle& self) {
             return to_python(without_gil([&] { return self.get().statistics(); }));
           })
      .def("metrics_address", [](const WorkerHandle& self) { return self.get().metrics_address(); })
      .def("abort",
           [](const WorkerHandle& self, const std::string& reason) {
             if (self.is_inherited()) return;
             retire_slots(self.get());
             const ReleasedGil scope;
             self.get().abort(reason);
           })
      .def("close", [](const WorkerHandle& self, Seconds timeout) {
        if (self.is_inherited()) return;
        retire_slots(self.get());
        call_blocking<&Worker::close>(self, timeout);
      });
}

}  // namespace shardwire::python
