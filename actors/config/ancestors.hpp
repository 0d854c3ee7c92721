// What /proc tells of the processes that started this one, where their variables tell too little.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string_view>

namespace shardwire {

/// The nearest ancestor whose program has this name, of at most 15 characters.
std::optional<pid_t> find_ancestor(std::string_view program);

/// Lets this process's children see that it found no launcher, and ran a job of its own.
void note_joining_alone();

/// Whether the parent runs the same script as this process, and has called `note_joining_alone`.
bool parent_joined_alone();

}  // namespace shardwire
