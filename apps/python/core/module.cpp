#include "bindings.hpp"
#include "slots_cache.hpp"

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace shardwire::python;
  adapt_to_interpreter();
  module.attr("version") = SHARDWIRE_VERSION;
  module.def("before_fork", prepare_slots_for_fork);
  module.def("after_fork", retire_slots_after_fork);
  bind_calls(module);
  bind_tables(module);
  bind_groups(module);
  bind_checkpoints(module);
  bind_mirrors(module);
  bind_keys(module);
  bind_workers(module);
  bind_training(module);
}
