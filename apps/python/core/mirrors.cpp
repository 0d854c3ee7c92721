#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "arguments.hpp"
#include "bindings.hpp"

namespace shardwire::python {
namespace {

using MirrorHandle = Owned<Mirror>;

MirrorOptions mirror_options(const nb::str& dtype, const SavedTable* start_from, Seconds timeout) {
  return {enum_from<MirrorDtype>(dtype),
          start_from == nullptr ? std::nullopt : std::optional(*start_from), timeout_of(timeout)};
}

MirrorHandle mirror_of_job(const std::string& name, const nb::str& dtype,
                           const SavedTable* start_from, Seconds timeout,
                           const SettingTexts& texts) {
  const MirrorOptions options = mirror_options(dtype, start_from, timeout);
  const Settings settings = settings_of(texts);
  return MirrorHandle(without_gil([&] { return mirror(name, options, settings); }).value());
}

MirrorHandle mirror_of_table(const Owned<Table>& table, const nb::str& dtype, Seconds timeout) {
  const MirrorOptions options = mirror_options(dtype, nullptr, timeout);
  return MirrorHandle(without_gil([&] { return table.get().mirror(options); }).value());
}

MirrorHandle mirror_of_saved(const SavedTable& table, const nb::str& dtype) {
  const auto stored_as = enum_from<MirrorDtype>(dtype);
  return MirrorHandle::without_threads(
      without_gil([&] { return mirror(table, stored_as); }).value());
}

}  // namespace

void bind_mirrors(nb::module_& module) {
  nb::class_<MirrorHandle>(module, "Mirror")
      .def_static("of_job", mirror_of_job, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
                  nb::arg())
      .def_static("of_table", mirror_of_table)
      .def_static("of_saved", mirror_of_saved)
      .def("dim", [](const MirrorHandle& self) { return self.get().dim(); })
      .def("count", [](const MirrorHandle& self) { return self.get().count(); })
      .def("lag", [](const MirrorHandle& self) { return self.get().lag().count(); })
      .def("pull",
           [](const MirrorHandle& self, const Input& keys, const Output& rows,
              const std::optional<Output>& found) {
             without_gil([&] {
               return self.get().pull(span_of<const Key>(keys), span_of<float>(rows),
                                      span_of<std::uint8_t>(found));
             }).value();
           })
      .def("pull_bags",
           [](const MirrorHandle& self, const BagArrays& arrays, const Output& vectors) {
             const Bags bags = bags_of(arrays);
             without_gil([&] {
               return self.get().pull_bags(bags, span_of<float>(vectors));
             }).value();
           })
      .def("wait", [](const MirrorHandle& self, std::uint64_t step, Seconds timeout) {
        const MirrorWaitOptions options{step, timeout_of(timeout)};
        without_gil([&] { return self.get().wait(options); }).value();
      });
}

}  // namespace shardwire::python
