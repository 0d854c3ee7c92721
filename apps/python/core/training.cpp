#include <shardwire/training.hpp>

#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "calls.hpp"

namespace shardwire::python {
namespace {

using detail::Training;
using LookupHandle = Owned<detail::Lookup>;
using GradientHandle = Owned<detail::Gradient>;
using Tables = std::vector<const Owned<Table>*>;
using Fetches = std::vector<std::uint8_t>;
/// The fields of `detail::Feature`, with a flag for mean pooling.
using Features = std::vector<std::tuple<std::size_t, Input, std::optional<Input>,
                                        std::optional<Input>, bool, std::size_t, std::size_t>>;

std::vector<Table> tables_from(const Tables& handles) {
  std::vector<Table> tables;
  for (const Owned<Table>* handle : handles) tables.push_back(handle->get());
  return tables;
}

std::vector<detail::Feature> features_from(const Features& given) {
  std::vector<detail::Feature> features;
  for (const auto& [table, keys, starts, weights, is_mean, first, stride] : given) {
    features.push_back(
        {table, span_of<const Key>(keys),
         starts ? std::optional(span_of<const std::uint64_t>(*starts)) : std::nullopt,
         span_of<const float>(weights), is_mean ? Pooling::mean : Pooling::sum, first, stride});
  }
  return features;
}

std::vector<detail::Fetch> fetches_from(const Fetches& numbers) {
  std::vector<detail::Fetch> fetches;
  for (const std::uint8_t number : numbers) fetches.push_back(static_cast<detail::Fetch>(number));
  return fetches;
}

void bind_lookups(nb::module_& module) {
  // The Python layer keeps the features' arrays alive until it has called `prefetch` or `read`.
  nb::class_<LookupHandle>(module, "Lookup")
      .def_static(
          "of",
          [](const Tables& tables, const Features& features) {
            return LookupHandle(detail::Lookup(tables_from(tables), features_from(features)));
          })
      .def("prefetch",
           [](const LookupHandle& self, const Fetches& fetches) {
             without_gil([&] { self.get().prefetch(fetches_from(fetches)); });
           })
      .def("has",
           [](const LookupHandle& self, const Features& features) {
             return without_gil([&] { return self.get().has(features_from(features)); });
           })
      .def("read", [](const LookupHandle& self, const Fetches& fetches, const Output& vectors) {
        without_gil([&] { self.get().read(fetches_from(fetches), span_of<float>(vectors)); });
      });
}

nb::object rows_of(const GradientHandle& self) {
  auto* rows = new View<float>(without_gil([&] { return self.get().rows(); }));
  const nb::capsule owner(rows,
                          [](void* view) noexcept { delete static_cast<View<float>*>(view); });
  return nb::ndarray<nb::numpy, float>(rows->data(), {rows->size()}, owner).cast();
}

void bind_gradients(nb::module_& module) {
  nb::class_<GradientHandle>(module, "Gradient")
      .def_static(
          "of",
          [](const Owned<Table>& table) { return GradientHandle(detail::Gradient(table.get())); })
      .def("add",
           [](const GradientHandle& self, const LookupHandle& lookup, std::size_t table,
              const Input& vectors, float factor) {
             without_gil([&] {
               self.get().add(lookup.get(), table, span_of<const float>(vectors), factor);
             });
           })
      .def("rows", rows_of)
      .def("squared_norm",
           [](const GradientHandle& self) {
             return without_gil([&] { return self.get().squared_norm(); });
           })
      .def("send", [](const GradientHandle& self, float learning_rate) {
        return PendingCall([&] { return self.get().send(learning_rate); });
      });
}

PendingCall step_tables(const Owned<Worker>& worker,
                        const std::vector<std::tuple<const Owned<Table>*, float, float>>& given) {
  std::vector<Training::Stepped> tables;
  tables.reserve(given.size());
  for (const auto& [table, learning_rate, scale] : given)
    tables.push_back({table->get(), learning_rate, scale});
  return PendingCall([&] { return Training::step(worker.get(), tables); });
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_lookups(module);
  bind_gradients(module);
  module.def("step_tables", step_tables);
  module.def("squared_norms", [](const Owned<Worker>& worker, const Tables& handles) {
    const std::vector<Table> tables = tables_from(handles);
    return without_gil([&] { return Training::squared_norms(worker.get(), tables); });
  });
  module.def("discard_staged", [](const Owned<Table>& table) {
    without_gil([&] { Training::discard_staged(table.get()); });
  });
  module.def("step_count", [](const Owned<Table>& table) {
    return without_gil([&] { return Training::step_count(table.get()); });
  });
  module.def("set_step_count", [](const Owned<Table>& table, std::uint64_t count) {
    Training::set_step_count(table.get(), count);
  });
  module.def("table_id", [](const Owned<Table>& table) { return Training::id_of(table.get()); });
}

}  // namespace shardwire::python
