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
  Runtime(Platform platform, Settings settings)
      : platform_(std::move(platform)),
        settings_(std::move(settings)),
        log_(extensions().logger, *settings_.log_level) {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime() { stop(); }

  const Settings& settings() const { return settings_; }
  const Log& log() const { return log_; }
  const detail::Additions& extensions() const { return platform_.extensions.additions_; }

  Loop& add_loop() { return *loops_.emplace_back(platform_.make_loop()); }

  /// Constructs `A(context, args...)` on the loop. Throws what that throws.
  template <class A, class... Args>
  Mailbox spawn(Loop& loop, Args&&... args) {
    const std::size_t place = actors_.size();  // Before any actors that this one spawns.
    loop.run([&] {
      const Mailbox actor = make<A>(loop, args...);
      actors_.insert(actors_.begin() + static_cast<std::ptrdiff_t>(place), actor);
    });
    return actors_[place];
  }

  /// That of a role. The first call makes it, on `loop`.
  Monitor& monitor(Role role, Loop& loop);
  bool is_in_hook() const;

  /// Throws `Error` if it cannot listen.
  void serve_metrics(const Mailbox& census);
  std::string metrics_address() const { return metrics_address_; }

  /// Without any calls.
  Statistics statistics(Role role) const;

  /// Destroys the actors, the last first, and ends the loops' threads. Not from a loop.
  void stop();

 private:
  template <class A, class... Args>
  Mailbox make(Loop& loop, Args&... args) {
    return spawn_actor(loop, urgencies_[&loop], [&](const Mailbox& self) {
      return std::make_unique<A>(Context{loop, platform_, settings_, log_, self}, args...);
    });
  }

  CountersByBroker broker_counters() const;
  void log_counters() const;

  Platform platform_;
  Settings settings_;
  Log log_;
  std::map<const Loop*, Urgencies> urgencies_;
  std::vector<std::unique_ptr<Loop>> loops_;
  std::map<Role, Monitor> monitors_;
  std::vector<Mailbox> actors_;
  std::optional<MetricsEndpoint> metrics_;
  std::string metrics_address_;
};

}  // namespace shardwire
