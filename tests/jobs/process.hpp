#pragma once

#include <gmock/gmock.h>
#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

namespace shardwire {

/// A command in a session of its own, with the project's programs on its path. All its output is
/// collected. Whatever is left of the session is killed with this object.
class Process {
 public:
  /// `command` is shell text. Its process replaces the shell.
  explicit Process(const std::string& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Waits for a line that holds `text`, and returns the rest of that line.
  std::string await(const std::string& text);

  /// Waits for the process to exit, and returns its status, or 128 + the signal that killed it.
  int wait();

  /// Sends SIGSTOP, and waits until the process has stopped.
  void freeze() const;
  void thaw() const;

  pid_t pid() const { return pid_; }
  const std::string& output() const { return output_; }

  /// The live processes of the session whose command line holds `text`.
  std::vector<pid_t> members(const std::string& text = "") const;

 private:
  bool read_more();

  pid_t pid_ = 0;
  int pipe_ = -1;
  std::string output_;
};

/// Whether the command ends with this status, and prints `text`.
testing::AssertionResult exits(const std::string& command, int status, const std::string& text);

}  // namespace shardwire
