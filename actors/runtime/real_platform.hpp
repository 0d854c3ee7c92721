#pragma once

#include <shardwire/settings.hpp>

#include "actors/actor/platform.hpp"

namespace shardwire {

/// Loops with a thread each, and the brokers "tcp", "shm", "rdma", "local" and, if the extensions
/// have one, "custom". Throws `Error`.
Platform real_platform(const Settings& settings = {}, const Extensions& extensions = {});

}  // namespace shardwire
