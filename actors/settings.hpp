#pragma once

#include <shardwire/settings.hpp>

namespace shardwire {

/// Checks the settings, and fills every field but `rank` from the environment or its default.
Result<Settings> resolve(Settings settings);

}  // namespace shardwire
