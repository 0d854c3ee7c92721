#pragma once

#include <shardwire/settings.hpp>

#include <cstdint>

namespace shardwire {

inline constexpr std::uint32_t max_workers = 65'536;

/// Checks the settings, and fills every field but `rank` from the environment or its default.
Result<Settings> resolve(Settings settings);

}  // namespace shardwire
