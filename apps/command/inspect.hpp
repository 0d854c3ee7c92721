#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace shardwire::command {

/// Prints one generation of a checkpoint, or all. Returns the exit status: 1 if any is damaged.
int inspect(const std::string& folder, std::optional<std::uint64_t> generation, bool verify);

}  // namespace shardwire::command
