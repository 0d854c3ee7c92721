// Inspects ancestor processes through /proc, for launchers whose variables do not say enough.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string_view>

namespace shardwire {

/// The nearest ancestor whose program has this name, of at most 15 characters.
std::optional<pid_t> find_ancestor(std::string_view program);

/// Marks this process, visibly to its children, as running an embedded job without a launcher.
void note_joining_alone();

/// Whether the parent runs the same script as this process, and has called `note_joining_alone`.
bool parent_joined_alone();

}  // namespace shardwire
