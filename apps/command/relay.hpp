#pragma once

#include <chrono>
#include <deque>
#include <string>
#include <vector>

namespace shardwire::command {

/// Passes children's output on, line by line with a prefix. It never blocks, so a reader that
/// stalls holds up the children but not the launcher.
class Relay {
 public:
  static constexpr std::chrono::milliseconds poll_timeout{50};

  /// Takes over `pipe`, whose lines go to the descriptor `to`.
  void add(int pipe, int to, std::string prefix);

  /// Queues a line of the launcher's own for standard error.
  void queue_message(const std::string& line);

  /// Moves what it can. Waits a moment for that, or until `other` is readable, which it returns.
  bool pump(int other);

  /// Takes what the pipes hold now, and closes them.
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
