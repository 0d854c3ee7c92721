#pragma once

#include "actors/scheduler/scheduler_state.hpp"

namespace shardwire {

/// After a restart, waits for the nodes to dial again, and gives up those that do not. It also
/// stops a scheduler whose state does not fit the nodes that dial it.
class AbsentNodes {
 public:
  struct Handlers {
    std::function<void(PeerLost&)> on_lost;
    std::function<void(const Request&)> join;
    std::function<void(const Status&)> abandon;
  };

  AbsentNodes(SchedulerState& state, Handlers handlers);

  void on_link_up(PeerId peer);
  /// Passes on a request to join, once an absent node that it may replace has been given up.
  void join(const Request& request);

  std::size_t absent_workers() const { return count(Role::worker); }
  /// Whether a node may be about to ask to join.
  bool may_have_applicants() const;
  /// A failure while no server has come back, since all rows may then be lost.
  Status delay_for_workers() const;

 private:
  std::size_t count(Role role) const;
  void start_workers_time();
  bool is_server_absent(int rank) const;
  std::optional<int> server_replaced_by(const wire::JoinShard& join) const;
  void give_up(const std::function<bool(const Member*)>& is_given_up, std::string_view why);
  void on_unknown_peer(const Status& cause, bool is_of_this_job);
  Alarm after(Duration time, Task task) const;

  SchedulerState& state_;
  Handlers handlers_;
  std::set<PeerId> absent_;
  std::set<PeerId> possible_applicants_;  // No members, and no request to join has come again yet.
  bool has_heard_from_anyone_ = false;
  bool has_heard_from_server_ = false;
  Time started_ = state_.context.loop.now();
  Alarm opening_;
  Alarm workers_due_;
  Alarm servers_due_;
  std::map<PeerId, Alarm> delayed_joins_;
  std::optional<Alarm> stranger_;
};

}  // namespace shardwire
