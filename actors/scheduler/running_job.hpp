#pragma once

#include "actors/actor/actor.hpp"
#include "actors/actor/fan_out.hpp"
#include "actors/scheduler/catalog.hpp"
#include "actors/scheduler/cluster_membership.hpp"

namespace shardwire {

/// What the scheduler's tasks and its recovery work with.
struct RunningJob {
  Loop& loop;
  const Log& log;
  Endpoint& endpoint;
  const ClusterMembership& roster;
  const Mailbox& census;
  Catalog catalog;
  FanOut rounds{endpoint};
  /// Why some shard is missing, from a server's death until every worker knows its replacement.
  Status outage{};
  /// By table, for workers that join after a load.
  std::map<std::uint64_t, wire::Steps::Table> loaded_steps{};
  /// By synchronous table, how many steps it has taken.
  std::map<std::uint64_t, std::uint64_t> step_numbers{};
};

}  // namespace shardwire
