#pragma once

#include <shardwire/broker/link.hpp>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/protocol/barrier_participants.hpp"
#include "transport/delivery/mail.hpp"

namespace shardwire {

struct JobShape {
  std::uint32_t servers = 0;
  std::uint32_t workers = 0;  ///< 0 for a standing cluster.
  std::uint32_t partitions = 0;
  Duration dead_after{};  ///< Zero for no heartbeats.

  bool is_standing() const { return workers == 0; }
  std::uint32_t size_of(Role role) const {
    if (role == Role::scheduler) return 1;
    return role == Role::server ? servers : workers;
  }
  /// How many nodes the quorum's roles have.
  std::uint32_t size_of(const BarrierParticipants& participants) const;
  /// Those of them for which `is_present` does not hold.
  std::vector<NodeId> absent_from(const BarrierParticipants& participants,
                                  const std::function<bool(const NodeId&)>& is_present) const;
};

/// Such as "server 1", whatever the shard.
std::string node_name(const NodeId& node);
Status left_the_job(const NodeId& node);
/// Such as "server 0 and workers 1, 2".
std::string list_nodes(const std::vector<NodeId>& nodes);

/// "worker 2", or "workers 1, 2, 5", with a long list cut short.
std::string list_ranks(std::string_view role, const std::vector<std::uint32_t>& ranks);

/// Who is in the job, and under which rank.
class ClusterMembership {
 public:
  explicit ClusterMembership(JobShape shape) : shape_(shape) {}

  /// These give the node's rank. A worker's is free again after `remove_worker`.
  Result<std::uint32_t> add_shard(PeerId peer, const wire::JoinShard& join);
  Result<std::uint32_t> add_worker(PeerId peer, const wire::JoinWorker& join);

  /// Returns its shards. Once routing is fixed, its successor must have as many.
  std::vector<PeerId> remove_server(std::uint32_t rank, bool routing_is_fixed);
  void remove_worker(PeerId peer);

  std::optional<std::uint32_t> server_rank(PeerId peer) const;
  std::optional<std::uint32_t> worker_rank(PeerId peer) const;
  const std::map<PeerId, std::uint32_t>& workers() const { return workers_; }

  std::vector<PeerId> worker_peers() const;
  const JobShape& shape() const { return shape_; }

  bool has_all_servers() const;
  bool complete() const { return has_all_servers() && workers_.size() >= shape_.workers; }
  /// The nodes that keep it from being complete.
  std::string missing() const;

  /// All shards, in the order that routing counts them.
  std::vector<PeerId> shards() const;

  /// Refuses a job that spans hosts but has a shard that only its own host can reach.
  Status check_reach(const Origin& newcomer, const std::optional<Address>& shard);

  /// What every node is told, and with `with_shards` what workers are.
  wire::Roster describe(bool with_shards) const;

 private:
  struct Shard {
    PeerId peer;
    wire::Addresses offer;
  };
  struct Server {
    std::uint64_t id;
    std::uint32_t shard_count;
    std::map<std::uint32_t, Shard> shards;
  };

  JobShape shape_;
  std::map<std::uint32_t, Server> servers_;
  std::map<PeerId, std::uint32_t> server_ranks_;
  std::size_t shard_count_ = 0;  // Announced, whether or not they have joined.
  std::map<std::uint32_t, std::uint32_t> fixed_shard_counts_;  // Of dead servers, by rank.
  std::map<PeerId, std::uint32_t> workers_;
  std::set<std::uint32_t> worker_ranks_;
  std::string other_host_;      // One that a node came from, if any did.
  std::string loopback_shard_;  // The address of one, if there is any.
};

}  // namespace shardwire
