#pragma once

#include <shardwire/barrier_options.hpp>
#include <shardwire/extensions.hpp>
#include <shardwire/settings.hpp>
#include <shardwire/statistics.hpp>

#include <memory>
#include <string>
#include <vector>

namespace shardwire {

class Node;

namespace detail {

/// For `shardwire run`: the workers that have asked a scheduler to join, such as "worker 2", and
/// the nodes that have left or died, in that order. The first to depart is likely the cause.
struct Attendance {
  explicit Attendance(const Node& scheduler);

  std::vector<std::string> joined;
  std::vector<std::string> departed;
  std::vector<std::string> died;  ///< Those of them that went without a word.
};

}  // namespace detail

/// A scheduler or a server, running on threads of its own. Any thread may use it. Destroying it
/// cuts it off, which the job sees as its death.
class Node {
 public:
  struct State;

  /// Not for users, who call `start_scheduler` or `start_server`.
  explicit Node(std::unique_ptr<State> state);
  Node(Node&& other) noexcept;
  Node& operator=(Node&& other) noexcept;
  ~Node();

  /// Where it listens, with the port that it got. For a server, its first shard's.
  std::string address() const;
  /// Where a scheduler serves the job's metrics. Empty if it was not asked to.
  std::string metrics_address() const;

  /// Blocks until the node's part in the job is over, and says how the job ended.
  Status wait() const;

  /// Whether `wait` would return at once.
  bool ended() const;

  /// Blocks at a barrier, as `Worker::barrier` does. It fails if the job ends first.
  ///
  ///     server.barrier("ready", {.roles = {sw::Role::server, sw::Role::worker}});
  Status barrier(std::string_view name, const BarrierOptions& options = {}) const;

  Statistics statistics() const;

  /// Asks the node to end. A scheduler first tells its servers to. Returns at once.
  void stop() const;

 private:
  friend struct detail::Attendance;

  std::unique_ptr<State> state_;
};

/// Starts a scheduler for `servers` servers and `workers` workers. It ends when the last worker
/// has left. With no number of workers it is a standing cluster, which runs until it is stopped.
Result<Node> start_scheduler(const Settings& settings, const Extensions& extensions = {});

/// Starts a server of `shards` shards, which joins `scheduler` in the background.
Result<Node> start_server(const Settings& settings, const Extensions& extensions = {});

}  // namespace shardwire
