#pragma once

#include <shardwire/broker/loop.hpp>

#include <map>
#include <memory>
#include <random>

#include "transport/sim/network.hpp"

namespace shardwire {

/// Runs any number of loops, and a network between them, in one thread on a virtual clock. The seed
/// decides every delay and random number, so it replays a run exactly. Time passes only while a
/// caller waits on one of the loops. The simulation must outlive its loops.
class Simulation final : public Clock {
 public:
  explicit Simulation(std::uint64_t seed) : random_(seed) {}
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  // Resetting frees the stalled links, which hold references to themselves.
  // NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out.
  ~Simulation() override { network_.reset("", ""); }

  /// Creates a loop for `node`, with a broker for the scheme "sim".
  std::unique_ptr<Loop> make_loop(
      const std::shared_ptr<SimNode>& node = std::make_shared<SimNode>());

  /// Unfreezes `node`. Waiting on one of the node's loops does so too.
  void thaw(SimNode& node);

  Time now() const override { return now_; }
  std::uint64_t random() { return random_(); }

  /// A random wait of at most `most`.
  Duration jitter(Duration most) { return Duration(random() % (most.count() + 1)); }

  /// Schedules `event`. Events with the same time run in the order in which they were scheduled.
  void at(Time time, Task event) { events_.emplace(std::max(time, now_), std::move(event)); }
  void at_thaw(const SimNode& node, Task event) { frozen_.emplace_back(&node, std::move(event)); }

  /// Runs events until `done`. Returns false if the deadline comes first or no event is left.
  bool run_until(const Condition& done, Time deadline = never);
  void run_for(Duration time);

  bool inside_event() const { return inside_event_; }
  Network& network() { return network_; }

 private:
  std::mt19937_64 random_;
  Time now_;
  std::multimap<Time, Task> events_;
  std::vector<std::pair<const SimNode*, Task>> frozen_;
  bool inside_event_ = false;
  Network network_{*this};
};

}  // namespace shardwire
