// What the cluster tools that start our processes tell them, through their own variables.
#pragma once

#include <shardwire/node_id.hpp>
#include <shardwire/settings.hpp>

namespace shardwire {

/// A process's part in a job that a launcher, such as torchrun or a ps-lite script, has started.
struct Launch {
  Role role = Role::worker;
  /// Among the processes that were started together. The size is 0 if nobody tells.
  std::uint32_t rank = 0;
  std::uint32_t size = 0;
  bool hosts_scheduler = false;  ///< Beside the worker.
  bool hosts_server = false;
  Settings settings{};  ///< For a worker or a server.
  Settings scheduler_settings{};
  std::string warning{};  ///< To be logged, unless it is empty.
};

/// Settings that are given, as fields or as SHARDWIRE_* variables, beat a launcher's. Throws
/// `Error`.
Launch find_launch(const Settings& given);

/// For a scheduler or a server that is started as such. Only ps-lite's variables speak of those.
Launch launch_as(Role role, const Settings& given);

/// The first name of a Slurm host list, such as "gpu07" of "gpu[07-09,12],cpu1".
std::string first_host_of(std::string_view list);

}  // namespace shardwire
