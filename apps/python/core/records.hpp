// Converts between C++ structs and the dataclasses of the same names. Enums become strings.
#pragma once

#include <shardwire/shardwire.hpp>

#include <nanobind/nanobind.h>

namespace shardwire::python {

namespace nb = nanobind;

/// Bytes that are not UTF-8 become escapes.
nb::object to_python(const std::string& text);
/// Converts through the shortest decimal form, so that 0.05 comes back as 0.05.
nb::object to_python(float number);
/// Returns None for success, else an `Error`.
nb::object to_python(const Status& status);
nb::object to_python(const TableDefinition& definition);
nb::object to_python(const Statistics& statistics);
nb::object to_python(const NodeId& node);
nb::object to_python(const Event& event);

/// These raise TypeError or ValueError.
TableDefinition definition_from(nb::handle given);
template <class Enum>
Enum enum_from(nb::handle name);

/// Registers `hook` for the worker's events of the dataclass `type`.
void add_hook(Extensions& extensions, nb::handle type,
              const std::function<void(const Event&)>& hook);

}  // namespace shardwire::python
