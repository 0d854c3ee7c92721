#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.hpp"
#include "bindings.hpp"
#include "calls.hpp"
#include "scans.hpp"
#include "slots_cache.hpp"

namespace shardwire::python {
namespace {

using TableHandle = Owned<Table>;

PendingCall pull_into(const TableHandle& self, const Input& keys, const Output& rows,
                      const std::optional<Output>& found, bool create, Seconds timeout,
                      const Name& wire) {
  PullOptions options = options_of(timeout, wire, create);
  options.found = span_of<std::uint8_t>(found);
  return PendingCall(
      [&] { return self.get().pull(span_of<const Key>(keys), span_of<float>(rows), options); },
      rows, found);
}

std::optional<std::pair<PendingCall, nb::object>> pull_into_slots(const TableHandle& self,
                                                                  const Owned<Worker>& worker,
                                                                  const Input& keys, bool create,
                                                                  Seconds timeout,
                                                                  const Name& wire) {
  const PullOptions options = options_of(timeout, wire, create);
  const LentSlots lent = lend_slots(worker.get(), keys.size(), self.get().definition().dim);
  if (lent.slots == nullptr) return std::nullopt;
  const auto start = [&] {
    return self.get().pull(span_of<const Key>(keys), *lent.slots, options);
  };
  return std::pair(PendingCall(start, lent.array), lent.array);
}

/// Binds `put`, `add` or `update`, where `Rest` are the arguments of `options_of`.
template <auto write, class... Rest>
PendingCall write_rows(const TableHandle& self, const Input& keys, const Input& rows,
                       const Rest&... rest) {
  const auto options = options_of(rest...);
  return PendingCall(
      [&] {
        return (self.get().*write)(span_of<const Key>(keys), span_of<const float>(rows), options);
      },
      rows);
}

PendingCall update_and_pull(const TableHandle& self, const Input& keys, const Input& gradients,
                            const Output& rows, Seconds timeout, const Name& wire) {
  const WireOptions options = options_of(timeout, wire);
  return PendingCall(
      [&] {
        return self.get().update_and_pull(span_of<const Key>(keys), span_of<const float>(gradients),
                                          span_of<float>(rows), options);
      },
      gradients, rows);
}

PendingCall pull_bags(const TableHandle& self, const BagArrays& arrays, const Output& vectors,
                      bool create, Seconds timeout, const Name& wire) {
  const Bags bags = bags_of(arrays);
  const PullOptions options = options_of(timeout, wire, create);
  return PendingCall([&] { return self.get().pull_bags(bags, span_of<float>(vectors), options); },
                     vectors);
}

PendingCall update_bags(const TableHandle& self, const BagArrays& arrays, const Input& gradients,
                        Seconds timeout, const Name& wire) {
  const Bags bags = bags_of(arrays);
  const WireOptions options = options_of(timeout, wire);
  return PendingCall(
      [&] { return self.get().update_bags(bags, span_of<const float>(gradients), options); },
      gradients);
}

}  // namespace

void bind_tables(nb::module_& module) {
  module.def("optimizer_state_width", [](nb::handle definition) {
    return optimizer_state_width(definition_from(definition));
  });
  nb::class_<Cursor>(module, "Cursor").def(nb::init());
  nb::class_<TableHandle>(module, "Table")
      .def("definition", [](const TableHandle& self) { return to_python(self.get().definition()); })
      .def("with_priority",
           [](const TableHandle& self, std::uint8_t priority) {
             return TableHandle(self.get().with_priority(priority));
           })
      .def("learning_rate",
           [](const TableHandle& self) { return to_python(self.get().learning_rate()); })
      .def("set_learning_rate",
           [](const TableHandle& self, float rate) { self.get().set_learning_rate(rate).value(); })
      .def("pull", pull_into)
      .def("pull_into_slots", pull_into_slots)
      .def("put", write_rows<&Table::put, Seconds>)
      .def("put_with_optimizer_state", write_rows<&Table::put_with_optimizer_state, Seconds>)
      .def("add", write_rows<&Table::add, Seconds>)
      .def("update", write_rows<&Table::update, Seconds, Name>)
      .def("update_and_pull", update_and_pull)
      .def("pull_bags", pull_bags)
      .def("update_bags", update_bags)
      .def("erase",
           [](const TableHandle& self, const Input& keys, Seconds timeout) {
             return PendingCall(
                 [&] { return self.get().erase(span_of<const Key>(keys), options_of(timeout)); });
           })
      .def("clear", start_call<Table, &Table::clear>)
      .def("count",
           [](const TableHandle& self, Seconds timeout) {
             return call_with_result(
                 [&] { return detail::Starts::count(self.get(), options_of(timeout)); });
           })
      .def("drop", start_call<Table, &detail::Starts::drop>)
      .def("scan", [](const TableHandle& self, Cursor& cursor, bool with_state, Seconds timeout) {
        return next_batch(self.get(), cursor, with_state, options_of(timeout));
      });
}

}  // namespace shardwire::python
