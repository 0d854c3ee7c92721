#include <fmt/format.h>

#include "commands.hpp"

namespace shardwire::command {

int tag(const GenerationChoice& choice, const std::string& name, bool remove) {
  const Checkpoint checkpoint =
      remove ? Checkpoint::open_tag(choice.folder, name).value() : choice.open();
  (remove ? checkpoint.remove_tag(name) : checkpoint.add_tag(name)).value();
  fmt::print("generation {} {} the tag {:?}\n", checkpoint.generation(),
             remove ? "no longer has" : "has", name);
  return 0;
}

}  // namespace shardwire::command
