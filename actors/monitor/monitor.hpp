#pragma once

#include <shardwire/events.hpp>

#include <atomic>
#include <set>
#include <thread>

#include "actors/actor/actor.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// One node's counters, and those of a whole job. The names on the wire are older.
using NodeMetrics = wire::NodeSurvey;
using MetricsSnapshot = wire::Survey;

/// A set of event types. Bit i stands for the ith alternative of `Event`.
using EventKinds = std::uint32_t;

/// To the monitor actor: run the user's hooks on this event.
struct RunHooks {
  Event event;
};

/// The wire form of the job-wide events, which the scheduler sends. Other kinds give nothing.
wire::Event to_wire(const Event& event);
std::optional<Event> from_wire(const wire::Event& message);

/// Escapes users' text as in a C string, so that no terminal or page interprets it.
std::string printable(std::string_view text);
/// Metrics that hold the queue depths of the endpoints.
NodeMetrics metrics_of(std::initializer_list<const Endpoint*> endpoints);

/// Counts a node's link events, and passes events to its `MonitorActor`, which exists only if the
/// user has added hooks. Any thread may use it, and none waits for a hook.
class Monitor {
 public:
  using ActorHandle = Handle<RunHooks, Request>;
  /// When this many events wait for the hooks, further ones are dropped.
  static constexpr std::size_t max_backlog = 16'384;

  Monitor(Loop& loop, const Log& log, const detail::Additions& extensions, Role role);

  bool has_hooks() const { return !hooks_.empty(); }
  void start(const ActorHandle& actor) { actor_ = actor; }
  /// Gives the hooks a second to catch up, drops what is left, and waits for the running hook.
  void finish();
  /// Routes the events that the scheduler posts to the hooks. Returns the kinds to subscribe to.
  EventKinds listen_on(Endpoint& endpoint) const;

  template <class E>
  bool wants() const {
    static const std::size_t kind = Event(E{}).index();
    return wants(kind);
  }
  bool wants(std::size_t kind) const { return ((kinds_ >> kind) & 1U) != 0; }
  void publish(Event event);
  void note(const LinkChanged& change);

  bool is_in_hook() const { return hook_thread_ == std::this_thread::get_id(); }
  std::uint64_t retries() const { return retries_; }
  std::uint64_t dropped_events() const { return dropped_; }
  void add_to(NodeMetrics& metrics) const;

 private:
  friend class MonitorActor;

  /// Counts an event as waiting. If there is no room, counts it as dropped and returns false.
  bool admit();
  void note_reachability(const LinkChanged& change);

  Loop& loop_;
  const Log& log_;
  std::vector<detail::Additions::Hook> hooks_;
  EventKinds kinds_ = 0;
  std::optional<ActorHandle> actor_;
  std::atomic<std::size_t> backlog_ = 0;
  std::atomic<bool> is_finishing_ = false;
  std::atomic<bool> is_out_of_time_ = false;
  std::atomic<std::thread::id> hook_thread_;
  std::atomic<std::uint64_t> dropped_ = 0;
  std::atomic<std::uint64_t> retries_ = 0;
  std::atomic<std::uint64_t> broken_links_ = 0;
  mutable std::mutex unreachable_mutex_;
  std::multiset<std::string> unreachable_;
};

}  // namespace shardwire
