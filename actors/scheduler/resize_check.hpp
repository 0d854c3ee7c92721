#pragma once

#include "actors/scheduler/scheduler_state.hpp"

namespace shardwire {

/// Finds out, before any rows move, whether each of the wanted servers has the memory for its
/// share, and whether all workers can reach those that are new.
class ResizeCheck {
 public:
  using Objections = std::map<int, Status>;  ///< By a server's rank.

  /// `wanted` lists shards, and `newcomers` servers. Destroy it if a server comes or goes.
  ResizeCheck(SchedulerState& state, std::vector<NodeId> wanted, std::set<int> newcomers);

  /// Set once all have answered.
  const std::optional<Objections>& outcome() const { return outcome_; }

 private:
  void ask_servers(std::uint64_t table_bytes);

  SchedulerState& state_;
  std::vector<NodeId> wanted_;
  std::set<int> newcomers_;
  FanOut fan_out_;
  std::optional<Objections> outcome_;
};

}  // namespace shardwire
