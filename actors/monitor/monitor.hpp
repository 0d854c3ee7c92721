#pragma once

#include <atomic>
#include <set>
#include <thread>

#include "actors/actor/actor.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Users' text, escaped as in a C string, so that no view takes it for more than text.
std::string printable(std::string_view text);

/// A survey with the endpoint's queue depths.
wire::NodeSurvey survey_of(const Endpoint& endpoint);

/// A node's way to its monitor actor, which it has only if it has hooks. Any thread may use it, and
/// none waits for a hook.
class Monitor {
 public:
  /// Past this many events that the hooks have not had yet, more are dropped.
  static constexpr std::size_t max_backlog = 16'384;

  Monitor(Loop& loop, const Log& log, const detail::Additions& extensions, Role role);

  bool has_hooks() const { return !hooks_.empty(); }
  void start(const Mailbox& actor) { actor_ = actor; }
  /// Gives the hooks a second to catch up, waits for the one that is running, and ends the actor.
  void finish();

  /// Has the job's events that arrive there go to the hooks. Returns the kinds to ask for.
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
  void add_to(wire::NodeSurvey& survey) const;

 private:
  friend class MonitorActor;

  /// Makes room for an event, or counts it as dropped.
  bool admit();
  void note_reachability(const LinkChanged& change);

  Loop& loop_;
  const Log& log_;
  std::vector<detail::Additions::Hook> hooks_;
  EventKinds kinds_ = 0;
  std::optional<Mailbox> actor_;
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
