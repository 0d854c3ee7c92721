/// Runs a whole job's real actors in one thread, on a simulated network, disk and clock. Link
/// `shardwire::testing`. docs/services.md is the guide.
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
  /// Decides every delay and every random number. SHARDWIRE_SEED overrides it.
  std::uint64_t seed = 1;
  /// For all nodes. Their addresses, counts and ranks are the harness's to set.
  Settings settings{};
  Extensions extensions{};
};

/// What has been sent so far, handshakes and heartbeats included.
struct Traffic {
  std::uint64_t messages = 0;
  std::uint64_t scheduler_messages = 0;  ///< From it or to it.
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

/// Nodes are named "scheduler", "server 0", "worker 0" and so on. Time passes only inside the
/// harness's methods and the workers' blocking calls. Misuse, and an expectation that is not met,
/// throw `Error`. Use it from one thread, and not from a continuation.
class Harness {
 public:
  using Duration = std::chrono::nanoseconds;
  using Filter = std::function<bool(const wire::Header&)>;

  /// Starts the job, and returns when all its workers have joined.
  explicit Harness(const HarnessOptions& options = {});
  Harness(const Harness&) = delete;
  Harness& operator=(const Harness&) = delete;
  ~Harness();

  /// After `restart` this is the replacement. Earlier references stay valid.
  Worker& worker(int rank);
  /// How the scheduler or a server has ended, if it has.
  std::optional<Status> outcome(const std::string& node) const;

  /// The virtual time since the start.
  Duration now() const;
  void run_for(Duration time);
  /// Asks `done` after every event. Returns false if `limit` passed first.
  bool run_until(const std::function<bool()>& done, Duration limit);

  /// Runs until the next message is sent, and returns it before it leaves. Skips heartbeats.
  std::optional<Message> step(Duration limit = std::chrono::seconds(1));
  /// Steps until `from` sends `to` a message that `filter` accepts.
  ///
  ///     Message request = job.expect("worker 0", "server 0", &wire::Header::has_batch);
  Message expect(const std::string& from, const std::string& to, const Filter& filter = nullptr,
                 Duration limit = std::chrono::seconds(1));

  // These take a message that has not left. A link keeps order, so those behind it share its fate.
  static void hold(const Message& message);
  void delay(const Message& message, Duration time) const;
  void release(const Message& message) const { delay(message, {}); }
  /// Loses it, by resetting its link.
  static void drop(const Message& message);

  /// Sends a frame, exactly as given, over the newest link between two nodes.
  void inject(const std::string& from, const std::string& to, const wire::Header& header,
              const std::vector<std::string>& parts = {});

  /// Breaks the links between two nodes, and loses what is on them.
  void reset(const std::string& a, const std::string& b);
  /// Nothing passes between the two until `heal`.
  void partition(const std::string& a, const std::string& b);
  void heal();
  /// The links that the two have now lose every packet for good, without breaking, as after a
  /// change of route. New links work.
  void blackhole(const std::string& a, const std::string& b);

  /// As SIGSTOP and SIGCONT. Blocking on a frozen worker thaws it.
  void freeze(const std::string& node);
  void thaw(const std::string& node);
  /// As SIGKILL. A killed worker's calls end with `closed`.
  void kill(const std::string& node);
  /// Kills the node, if it lives, and starts a new one under its name and address. For a worker,
  /// waits until it has joined and says whether it could.
  Status restart(const std::string& node);

  Traffic traffic() const;

  /// The seed, and the last messages and faults, one to a line.
  std::string trace() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace shardwire
