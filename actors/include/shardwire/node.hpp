#pragma once

#include <shardwire/barrier_options.hpp>
#include <shardwire/extensions.hpp>
#include <shardwire/rpc.hpp>
#include <shardwire/settings.hpp>
#include <shardwire/statistics.hpp>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace shardwire {

class Node;

namespace detail {

/// A snapshot for `shardwire run` of which nodes have come and gone, named as in "worker 2".
struct Attendance {
  using Observer =
      std::function<void(std::string_view list, std::int64_t time, const std::string& node)>;

  Attendance() = default;
  explicit Attendance(const Node& scheduler);
  /// Has each entry of the three lists passed on, before any node hears of it.
  static void observe(const Node& scheduler, const Observer& observer);

  std::vector<std::string> joined;    ///< Workers that have asked to join.
  std::vector<std::string> departed;  ///< Left or died, in order. The first is the likely cause.
  std::vector<std::string> died;      ///< The departed nodes that did not leave cleanly.
  bool has_replicas = false;
};

/// `shardwire save` and `shardwire stop`, with the environment's settings. They throw `Error`.
void save_cluster(const std::string& folder);
void stop_cluster(bool saves);

}  // namespace detail

/// A scheduler or a server that runs on its own threads. Thread-safe. Destroying a running node
/// disconnects it, and the job treats it as dead, or waits for a scheduler that has a `state_dir`.
class Node {
 public:
  struct State;

  /// Internal: use `start_scheduler` or `start_server`.
  explicit Node(std::unique_ptr<State> state);
  Node(Node&& other) noexcept;
  Node& operator=(Node&& other) noexcept;
  ~Node();

  /// The address that the node listens on, with the actual port. For a server, that of shard 0.
  std::string address() const;
  /// The address of a scheduler's metrics endpoint. Empty unless the `metrics` setting is given.
  std::string metrics_address() const;

  /// Blocks until the node has stopped, and returns how the job ended.
  Status wait() const;

  /// Whether `wait` would return at once.
  bool ended() const;

  /// Blocks until the barrier releases (see `Worker::barrier`). Fails if the job ends first.
  ///
  ///     server.barrier("ready", {.roles = {sw::Role::server, sw::Role::worker}});
  Status barrier(std::string_view name, const BarrierOptions& options = {}) const;

  Statistics statistics() const;

  /// For a server: hands its rows to the other servers, and blocks until it has stopped. See
  /// `drain`.
  Status drain(CallOptions options = {}) const;

  /// Asks the node to stop, without waiting. A scheduler first stops its servers. With `save_to`
  /// it saves before that, and goes on if that fails, unless it is asked a second time.
  void stop() const;

 private:
  friend struct detail::Attendance;

  std::unique_ptr<State> state_;
};

/// Starts a scheduler for `settings.servers` servers and `settings.workers` workers. It stops when
/// the last worker has left. With `workers` 0, the default, the job is a standing cluster: workers
/// come and go, and the scheduler runs until it is stopped.
Result<Node> start_scheduler(const Settings& settings, const Extensions& extensions = {});

/// Starts a server of `settings.shards` shards, which joins `settings.scheduler` in the background.
/// With `settings.add`, it joins a running job and takes a share of the rows.
Result<Node> start_server(const Settings& settings, const Extensions& extensions = {});

/// Has a server of the job at `settings.scheduler` hand its rows to the others while calls go on,
/// and blocks until it has left. After a timeout the drain goes on. After any other failure the
/// server stays in the job. Of the extensions, only a broker is used.
Status drain(int server, const Settings& settings = {}, const Extensions& extensions = {});

}  // namespace shardwire
