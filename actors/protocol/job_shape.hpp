#pragma once

#include <shardwire/broker/clock.hpp>

#include <functional>

#include "actors/protocol/barrier_participants.hpp"

namespace shardwire {

/// How many nodes a job has, which is fixed when the scheduler starts. A team has the shape of its
/// cluster, with its own workers.
struct JobShape {
  /// Whether this is a standing cluster, where workers come and go as clients.
  bool is_standing() const { return workers == 0; }
  bool is_replicated() const { return replicas > 1; }
  std::uint32_t size_of(Role role) const {
    if (role == Role::scheduler) return 1;
    return role == Role::server ? servers : workers;
  }
  /// How many nodes the participants' roles have.
  std::uint32_t size_of(const BarrierParticipants& participants) const;
  /// The nodes of the participants' roles for which `is_present` is false.
  std::vector<NodeId> absent_from(const BarrierParticipants& participants,
                                  const std::function<bool(const NodeId&)>& is_present) const;

  /// False for the workers of other teams.
  bool has(const NodeId& node) const {
    return node.role != Role::worker || is_standing() || node.rank - first_worker < workers;
  }
  NodeId worker(std::uint32_t team_rank) const {
    return {Role::worker, static_cast<int>(first_worker + team_rank)};
  }
  /// As `list_nodes`, with workers by their ranks in the team.
  std::string list(std::vector<NodeId> nodes) const;
  JobShape for_team(const wire::TeamRanks& team) const;
  wire::TeamRanks team_ranks() const;

  std::uint32_t servers = 0;
  std::uint32_t workers = 0;
  std::uint32_t partitions = 0;
  Duration dead_after{};  ///< Zero for no heartbeats.
  std::uint32_t replicas = 1;
  std::uint32_t first_worker = 0;  ///< The rank in the cluster of a team's worker 0.
};

inline NodeId worker_id(std::uint32_t rank) { return {Role::worker, static_cast<int>(rank)}; }
/// Such as "server 1", without the shard.
std::string node_name(const NodeId& node);
/// Such as "server 0 and workers 1, 2". A long list is cut short.
std::string list_nodes(const std::vector<NodeId>& nodes);

}  // namespace shardwire
