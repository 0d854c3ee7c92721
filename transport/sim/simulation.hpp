#pragma once

#include <shardwire/broker/loop.hpp>

#include <map>
#include <memory>
#include <random>

#include "transport/sim/network.hpp"

namespace shardwire {

/// Any number of loops, and a network between them, in one thread and on a virtual clock. The
/// seed decides every delay and every random number, so it replays a run exactly. Time passes
/// only while someone waits on one of the loops. It must outlive them.
class Simulation final : public Clock {
 public:
  explicit Simulation(std::uint64_t seed) : random_(seed) {}
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  // Frees stalled links, which hold themselves.
  // NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out.
  ~Simulation() override { network_.reset("", ""); }

  /// A loop of that node, whose broker serves the scheme "sim".
  std::unique_ptr<Loop> make_loop(
      const std::shared_ptr<SimNode>& node = std::make_shared<SimNode>());

  /// Ends `node.frozen`. Waiting on one of the node's loops does so too.
  void thaw(SimNode& node);

  Time now() const override { return now_; }
  std::uint64_t random() { return random_(); }

  /// A random wait of at most `most`.
  Duration jitter(Duration most) { return Duration(random() % (most.count() + 1)); }

  /// Events of the same time happen in the order given.
  void at(Time time, Task event) { events_.emplace(std::max(time, now_), std::move(event)); }
  void at_thaw(const SimNode& node, Task event) { frozen_.emplace_back(&node, std::move(event)); }

  /// Asks `done` after each event. Returns false if the deadline came first, or nothing is left
  /// that could happen.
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
