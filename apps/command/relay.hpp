#pragma once

#include <chrono>
#include <deque>
#include <string>
#include <vector>

namespace shardwire::command {

/// Forwards children's output line by line, with a prefix. It never blocks on a write, so a stalled
/// reader blocks the children but not the launcher.
class Relay {
 public:
  static constexpr std::chrono::milliseconds poll_timeout{50};

  /// Takes ownership of `pipe`, and forwards its lines to the descriptor `to`.
  void add(int pipe, int to, std::string prefix);

  /// Queues a line of the launcher's own for standard error.
  void queue_message(const std::string& line);

  /// Polls for up to `poll_timeout` and forwards output. Returns whether `other` is readable.
  bool pump(int other);

  /// Queues the data that is left in the pipes, and closes them.
  void close_pipes();

  bool has_backlog() const { return !backlog_.empty(); }

 private:
  struct Source {
    int pipe;
    int to;
    std::string prefix;
    std::string unfinished{};
  };
  struct Text {
    int to;
    std::string bytes;
  };

  void read_from(Source& source);
  void write_some();

  std::vector<Source> sources_;
  std::deque<Text> backlog_;
};

}  // namespace shardwire::command
