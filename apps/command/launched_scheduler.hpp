#pragma once

#include <shardwire/node.hpp>

#include <filesystem>

#include "process_group.hpp"

namespace shardwire::command {

/// The scheduler of `shardwire run`. One that may restart is a child process, whose state is in a
/// temporary folder in memory. Any other runs in this process.
class LaunchedScheduler {
 public:
  /// Throws if it cannot start.
  LaunchedScheduler(ProcessGroup& group, int servers, int workers, bool may_restart);

  const std::string& address() const { return address_; }
  const std::string& metrics_address() const { return metrics_address_; }
  detail::Attendance attendance() const;

  /// Removes its process from the group's exits, and returns it unless its job was over.
  std::optional<ProcessGroup::Exit> take_death();
  /// Starts its process, or the next one.
  void spawn();

 private:
  ProcessGroup& group_;
  int servers_;
  int workers_;
  std::optional<Node> node_;
  std::shared_ptr<std::filesystem::path> folder_;  // Removed along with the pointer.
  std::string address_;
  std::string metrics_address_;
};

/// The child's side: runs the scheduler, and appends who comes and goes to `report`.
int serve_for_launcher(const std::filesystem::path& report);

}  // namespace shardwire::command
