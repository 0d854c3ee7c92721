#pragma once

#include <sys/types.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "relay.hpp"

namespace shardwire::command {

/// Starts child processes, and ensures that neither they nor their children outlive this process.
///
/// The children share a process group with a guard process. When this process ends, even by
/// SIGKILL, the guard's pipe closes, and it kills that group and any group that a child created.
class ProcessGroup {
 public:
  struct Exit {
    std::string name;
    int code;  ///< The exit status, or 128 + the signal number for a process that was killed.
    std::string description;
  };

  /// Call before starting any thread. Takes over SIGCHLD, SIGINT, SIGTERM, SIGHUP and SIGTSTP.
  ProcessGroup();
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  /// Kills the remaining children, and forwards their last output.
  ~ProcessGroup();

  /// Starts `command` with this process's environment. Its lines get the prefix "[name] ".
  /// Throws std::system_error.
  void spawn(const std::string& name, std::vector<std::string> command);

  /// Forwards output, and records exits and signals. Blocks for at most `Relay::poll_timeout`.
  void pump();

  void signal_all(int number) const;
  /// Sends SIGKILL to the child with this name, if it is running.
  void kill_child(const std::string& name) const;
  /// Removes a child from `exits`, so that another can take its name.
  void forget_exit(const std::string& name) {
    std::erase_if(exits_, [&](const Exit& exit) { return exit.name == name; });
  }

  /// Sets a line for the destructor to print to standard error, after all the children's output.
  void set_final_message(std::string line) { final_message_ = std::move(line); }

  bool any_running() const { return !running_.empty(); }
  bool is_running(const std::string& name) const {
    return std::ranges::any_of(running_, [&](const auto& child) { return child.second == name; });
  }
  /// The children that have exited, in the order they were reaped.
  const std::vector<Exit>& exits() const { return exits_; }
  /// The first signal that asked this process to end.
  std::optional<int> interruption() const { return interruption_; }

 private:
  void tell_guard(pid_t signed_pid) const;
  void note_signal();
  void reap(int options);

  pid_t guard_ = 0;
  std::array<int, 2> guard_pipe_{};
  int signals_ = -1;
  std::map<pid_t, std::string> running_;
  Relay relay_;
  std::vector<Exit> exits_;
  std::optional<int> interruption_;
  std::string final_message_;
};

}  // namespace shardwire::command
