#pragma once

#include <shardwire/settings.hpp>

#include <cstdint>
#include <vector>

namespace shardwire {

inline constexpr std::uint32_t max_workers = 65'536;

/// Checks the settings, and fills every field but `rank` from the environment or its default.
Result<Settings> resolve(Settings settings);

/// A warning for each environment variable whose name is a letter or two away from a setting's.
std::vector<std::string> describe_misspelt_variables();

}  // namespace shardwire
