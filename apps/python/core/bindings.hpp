// The module `shardwire._core`. Only the package calls it, and _core.pyi gives its types.
#pragma once

#include <shardwire/worker.hpp>

#include "interpreter.hpp"

namespace shardwire::python {

void bind_calls(nb::module_& module);
void bind_tables(nb::module_& module);
void bind_groups(nb::module_& module);
void bind_checkpoints(nb::module_& module);
void bind_mirrors(nb::module_& module);
void bind_keys(nb::module_& module);
void bind_training(nb::module_& module);
void bind_workers(nb::module_& module);
/// Adds the methods that save and load.
void bind_saves(nb::class_<Owned<Worker>>& worker);

}  // namespace shardwire::python
