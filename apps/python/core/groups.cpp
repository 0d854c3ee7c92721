#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "arguments.hpp"
#include "bindings.hpp"
#include "calls.hpp"

namespace shardwire::python {
namespace {

using GroupHandle = Owned<Group>;
/// An array with the name of its element type, which is needed because NumPy has no bfloat16.
using TypedInput = std::pair<Input, nb::str>;
using TypedOutput = std::pair<Output, nb::str>;
using Counts = std::vector<std::size_t>;

template <class Array>
auto elements_of(const std::pair<Array, nb::str>& typed) {
  const auto& [array, type] = typed;
  return Elements(array.data(), array.size(), enum_from<Type>(type));
}

// Converts each kind of Python argument to the type that Group's methods take.
Group::Input argument(const TypedInput& typed) { return elements_of(typed); }
Group::Output argument(const TypedOutput& typed) { return elements_of(typed); }
Op argument(const nb::str& name) { return enum_from<Op>(name); }
int argument(int group_rank) { return group_rank; }
std::span<const std::size_t> argument(const Counts& counts) { return counts; }

template <auto method, class... Given>
PendingCall collective(const GroupHandle& self, const Given&... given, Seconds timeout,
                       const Name& wire) {
  const std::tuple arguments(std::cref(self.get()), argument(given)..., options_of(timeout, wire));
  return PendingCall([&] { return std::apply(method, arguments); }, given...);
}

using ScatterMethod = Rpc (Group::*)(Group::Input, Group::Output, Op, const WireOptions&) const;
using ScatterInPlaceMethod = Rpc (Group::*)(Group::Output, Op, const WireOptions&) const;
constexpr ScatterMethod scatter = &Group::reduce_scatter;
constexpr ScatterInPlaceMethod scatter_in_place = &Group::reduce_scatter;

}  // namespace

void bind_groups(nb::module_& module) {
  nb::class_<GroupHandle>(module, "Group")
      .def("ranks", [](const GroupHandle& self) { return self.get().ranks(); })
      .def("group_rank", [](const GroupHandle& self) { return self.get().group_rank(); })
      .def("block",
           [](const GroupHandle& self, std::size_t count, int group_rank) {
             const Group::Block block = self.get().block(count, group_rank);
             return std::pair(block.first, block.first + block.count);
           })
      .def("all_reduce", &collective<&Group::all_reduce, TypedOutput, nb::str>)
      .def("reduce_scatter", &collective<scatter, TypedInput, TypedOutput, nb::str>)
      .def("reduce_scatter_in_place", &collective<scatter_in_place, TypedOutput, nb::str>)
      .def("all_gather", &collective<&Group::all_gather, TypedInput, TypedOutput>)
      .def("broadcast", &collective<&Group::broadcast, TypedOutput, int>)
      .def("reduce", &collective<&Group::reduce, TypedOutput, int, nb::str>)
      .def("all_to_all", &collective<&Group::all_to_all, TypedInput, Counts, TypedOutput, Counts>)
      .def("send", &collective<&Group::send, TypedInput, int>)
      .def("receive", &collective<&Group::receive, TypedOutput, int>)
      .def("barrier", start_call<Group, &Group::barrier>);
}

}  // namespace shardwire::python
