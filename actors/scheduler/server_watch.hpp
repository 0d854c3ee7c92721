#pragma once

#include "actors/scheduler/scheduler_state.hpp"

namespace shardwire {

/// Pings the shard actors of a job with replicas, and suspects those that do not answer. That is
/// much quicker than declaring them dead, since a false suspicion costs only a copy.
class ServerWatch {
 public:
  /// `on_change` runs when a verdict may have changed, and repeatedly while anyone is suspected.
  ServerWatch(SchedulerState& state, Task on_change);

  void on(const LinkChanged& change);
  /// Has `on_change` run after the next round of pings.
  void report_next_round() { is_report_due_ = true; }
  void stop() { next_round_ = {}; }

  /// Why a shard actor is suspected, or ok.
  Status suspicion_of(PeerId host) const;
  /// Whether it has answered lately. Some hosts are neither this nor suspected.
  bool is_answering(PeerId host) const;

 private:
  struct Host {
    bool is_pinged = false;
    int silent_rounds = 0;
    bool is_link_down = false;
    Alarm reconnect_due;
    Status suspicion;
  };

  void run_round();
  void ping(PeerId peer);

  SchedulerState& state_;
  Task on_change_;
  std::map<PeerId, Host> hosts_;
  bool is_report_due_ = false;
  Alarm next_round_;
};

}  // namespace shardwire
