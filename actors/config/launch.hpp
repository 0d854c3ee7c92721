// Derives a process's role and settings from the environment variables of its launcher.
#pragma once

#include <shardwire/node_id.hpp>
#include <shardwire/settings.hpp>

namespace shardwire {

/// A process's part in a job that a launcher, such as torchrun or a ps-lite script, has started.
struct Launch {
  Role role = Role::worker;
  /// The launcher's rank for this process, and its number of processes (0 if unknown).
  std::uint32_t rank = 0;
  std::uint32_t size = 0;
  std::string attempt{};         ///< The same for the processes that were started together.
  bool hosts_scheduler = false;  ///< In addition to the worker.
  bool hosts_server = false;
  Settings settings{};  ///< For a worker or a server.
  Settings scheduler_settings{};
  std::string warning{};  ///< To be logged, unless it is empty.
};

/// Explicit settings (fields or SHARDWIRE_* variables) override the launcher's. Throws `Error`.
Launch find_launch(const Settings& given);

/// For `start_scheduler` and `start_server`, to which only ps-lite's variables apply.
Launch launch_as(Role role, const Settings& given);

}  // namespace shardwire
