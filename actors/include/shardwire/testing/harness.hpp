/// Runs a whole job's real actors in one thread, on a simulated network, disk and clock. Link
/// `shardwire::testing`. See docs/services.md.
#pragma once

#include <shardwire/shardwire.hpp>
#include <shardwire/wire.pb.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace shardwire {

struct HarnessOptions {
  int servers = 1;
  int workers = 1;
  /// Determines every delay and random number. SHARDWIRE_SEED overrides it.
  std::uint64_t seed = 1;
  /// Applied to every node. The harness sets the addresses, node counts and ranks itself. With
  /// a `team`, the job is a standing cluster, and the workers form that team.
  Settings settings{};
  Extensions extensions{};
};

/// What has been sent so far, handshakes and heartbeats included.
struct Traffic {
  std::uint64_t messages = 0;
  std::uint64_t scheduler_messages = 0;  ///< Sent by or to the scheduler.
  std::uint64_t scheduler_bytes = 0;
};

/// A frame that one node has sent to another.
class Message {
 public:
  struct State;

  explicit Message(std::shared_ptr<State> state) : state_(std::move(state)) {}

  const std::string& from() const;
  const std::string& to() const;
  const wire::Header& header() const;

 private:
  friend class Harness;

  std::shared_ptr<State> state_;
};

/// A simulated job. Nodes are named "scheduler", "server 0", "worker 0" and so on. Virtual time
/// advances only inside these methods and the workers' blocking calls. Misuse or an unmet `expect`
/// throws `Error`. Use the harness from one thread, and never from a continuation.
class Harness {
 public:
  using Duration = std::chrono::nanoseconds;
  using Filter = std::function<bool(const wire::Header&)>;

  /// Starts the job, and returns when all its workers have joined.
  explicit Harness(const HarnessOptions& options = {});
  Harness(const Harness&) = delete;
  Harness& operator=(const Harness&) = delete;
  ~Harness();

  /// After `restart`, returns the replacement worker. Earlier references stay valid.
  Worker& worker(int rank);
  /// The final status of the scheduler or a server, or nothing if it is still running.
  std::optional<Status> outcome(const std::string& node) const;

  /// The virtual time since the start.
  Duration now() const;
  void run_for(Duration time);
  /// Runs until `done`, checked after every event, is true. Returns false if `limit` passes first.
  bool run_until(const std::function<bool()>& done, Duration limit);

  /// Runs until a node sends a message other than a heartbeat, and returns it before it departs.
  std::optional<Message> step(Duration limit = std::chrono::seconds(1));
  /// Steps until `from` sends `to` a message that `filter` accepts.
  ///
  ///     Message request = job.expect("worker 0", "server 0", &wire::Header::has_batch);
  Message expect(const std::string& from, const std::string& to, const Filter& filter = nullptr,
                 Duration limit = std::chrono::seconds(1));

  // For a message that has not departed. Links keep order, so later messages are affected too.
  static void hold(const Message& message);
  void delay(const Message& message, Duration time) const;
  void release(const Message& message) const { delay(message, {}); }
  /// Loses the message by resetting its link.
  static void drop(const Message& message);

  /// Sends a frame, exactly as given, over the newest link between two nodes.
  void inject(const std::string& from, const std::string& to, const wire::Header& header,
              const std::vector<std::string>& parts = {});

  /// Breaks the links between two nodes, and loses the messages in flight on them.
  void reset(const std::string& a, const std::string& b);
  /// Blocks all traffic between two nodes until `heal`.
  void partition(const std::string& a, const std::string& b);
  /// As `partition`, in one direction.
  void block(const std::string& from, const std::string& to);
  void heal();
  /// Makes the current links between two nodes silently lose every packet, as after a route change.
  /// The links do not break, and new links work.
  void blackhole(const std::string& a, const std::string& b);

  /// Like SIGSTOP and SIGCONT. A blocking call on a frozen worker thaws that worker.
  void freeze(const std::string& node);
  void thaw(const std::string& node);
  /// Like SIGKILL. A killed worker's calls fail with `closed`.
  void kill(const std::string& node);
  /// Has a server's or the scheduler's process stop and its links break after `time`, which may be
  /// in the middle of a blocking call. It keeps its file locks until `kill` or `restart`.
  void crash_after(const std::string& node, Duration time);
  /// Kills the node if it is running, and starts a new one with the same name and address. For a
  /// worker, waits for it to join and returns the result.
  Status restart(const std::string& node);
  /// Likewise restarts a server or the scheduler after `time`.
  void restart_after(const std::string& node, Duration time);
  /// Starts a new team, whose workers take the old ones' names, and waits for it to join. The old
  /// workers go on running, unless they were killed.
  Status replace_team(int size);

  /// Starts a further server, as `shardwire server --add` does, and returns its name.
  std::string add_server();
  /// As `shardwire drain`. `restart` brings a drained server back.
  Rpc drain(const std::string& server);

  /// As `shardwire::mirror`, on a node called "mirror". Destroy the mirror before the harness.
  Result<Mirror> mirror(std::string_view table, const MirrorOptions& options = {});

  Traffic traffic() const;

  /// The seed and the most recent messages and faults, one per line.
  std::string trace() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace shardwire
