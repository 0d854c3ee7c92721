#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "relay.hpp"

namespace shardwire::command {

/// Child processes that cannot outlive this one, nor can their own children.
///
/// They share a process group with a guard, which kills the group when its pipe to this process
/// closes, and any group that a child made for itself. That works even if this process is killed.
class ProcessGroup {
 public:
  struct Exit {
    std::string name;
    int code;  ///< As a shell gives it: 128 + the signal for a process that was killed.
    std::string description;
  };

  /// Must come before any thread is started. Takes over SIGCHLD, and the signals that ask a
  /// process to end or to pause.
  ProcessGroup();
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  /// Kills what is left, and passes on its last output.
  ~ProcessGroup();

  /// Starts `command` with this process's environment. Its lines get the prefix "[name] ".
  /// Throws std::system_error.
  void spawn(const std::string& name, std::vector<std::string> command);

  /// Passes on output, and notes exits and signals, for at most a moment.
  void pump();

  void signal_all(int number) const;

  /// Prints a line to standard error, after the last of the output.
  void set_final_message(std::string line) { final_message_ = std::move(line); }

  bool any_running() const { return !running_.empty(); }
  /// In the order seen.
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
