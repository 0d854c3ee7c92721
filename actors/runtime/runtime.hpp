#pragma once

#include <shardwire/statistics.hpp>

#include <vector>

#include "actors/actor/actor_system.hpp"
#include "actors/monitor/metrics_endpoint.hpp"
#include "actors/monitor/monitor.hpp"

namespace shardwire {

/// Owns the loops and actors of one node, or of a whole embedded job.
class Runtime {
 public:
  /// The settings must be resolved.
  Runtime(Platform platform, Settings settings);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime() { stop(); }

  const Settings& settings() const { return settings_; }
  const Log& log() const { return log_; }
  const Platform& platform() const { return platform_; }
  const detail::Additions& extensions() const {
    return detail::Additions::of(platform_.extensions);
  }

  Loop& add_loop() { return *loops_.emplace_back(platform_.make_loop()); }

  /// Constructs `A(context, args...)` on the loop. Throws what that throws.
  template <class A, class... Args>
  A::Handle spawn(Loop& loop, Args&&... args) {
    return spawn_into<A>(actors_, loop, args...);
  }

  /// The monitor of a role. The first call creates it, on `loop`.
  Monitor& monitor(Role role, Loop& loop);
  bool is_in_hook() const;
  /// Throws `Error` if it cannot listen.
  void serve_metrics(const MetricsSource& source);
  /// Does nothing without the `probes` setting. `is_ready` is called on another thread. Add all
  /// loops first. Throws `Error` if it cannot listen.
  void serve_probes(Condition is_ready);
  std::string metrics_address() const { return metrics_address_; }
  /// Leaves the statistics of calls empty.
  Statistics statistics(Role role) const;

  /// Destroys the actors, newest first, and ends the loops' threads. Do not call it on a loop.
  void stop();

 private:
  template <class A, class... Args>
  A::Handle spawn_into(std::deque<ActorHost>& hosts, Loop& loop, Args&... args) {
    typename A::Handle handle;
    const Task spawn = [&] {
      ActorHost& host = hosts.emplace_back(loop, priorities_[&loop]);
      handle = host.start(
          std::make_unique<A>(Context{loop, platform_, settings_, log_, host.mailbox()}, args...));
    };
    loop.is_current() ? spawn() : loop.run(spawn);
    return handle;
  }
  CountersByBroker broker_counters() const;
  void log_counters() const;

  Platform platform_;
  Settings settings_;
  Log log_;
  std::map<const Loop*, QueuedPriorities> priorities_;
  std::vector<std::unique_ptr<Loop>> loops_;
  std::map<Role, Monitor> monitors_;
  std::deque<ActorHost> actors_;
  std::deque<ActorHost> monitor_actors_;  // These quit last, to see the events of the others.
  bool is_stopped_ = false;
  std::unique_ptr<HttpServer> metrics_;
  std::unique_ptr<HttpServer> probes_;
  std::string metrics_address_;
};

}  // namespace shardwire
