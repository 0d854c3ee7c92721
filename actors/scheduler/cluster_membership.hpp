#pragma once

#include <shardwire/scheduler_state.pb.h>

#include <map>
#include <set>

#include "actors/monitor/monitor.hpp"
#include "actors/protocol/job_shape.hpp"
#include "actors/protocol/table_requests.hpp"
#include "actors/scheduler/shard_copies.hpp"
#include "storage/schema/shard_map.hpp"

namespace shardwire {

/// The workers of a job of a fixed size have an empty `name`.
struct TeamName {
  std::string name_space;
  std::string name;

  auto operator<=>(const TeamName&) const = default;
};

/// A worker, or one shard of a server, that has been admitted to the job.
struct Member {
  enum class State : std::uint8_t { active, left, dead };

  bool is_active() const { return state == State::active; }
  TeamName team_name() const { return {name_space, team}; }
  /// Such as `server 1`, or `worker 0 of team "train"`.
  std::string name() const;

  NodeId node;
  PeerId peer = 0;
  State state = State::active;
  Status cause{};  ///< Once it has left or died: the error for calls that need it.
  std::uint64_t incarnation = 0;
  bool has_services = false;
  wire::Addresses addresses{};  ///< Where it listens. A worker has none until it announces them.

  // Shards only.
  std::uint64_t server_id = 0;  ///< Random, and the same for all shards of one server process.
  std::uint32_t server_shards = 0;
  std::string machine{};  ///< Its host's address, or empty for the scheduler's host.

  // Workers only.
  std::string name_space{};
  std::string team{};
  wire::TeamRanks team_ranks{};  ///< Empty outside a team.
  std::uint32_t restarts = 0;    ///< How many workers had this rank before it.
  wire::Leave leave{};           ///< What it reported when it left.
  Status collective_failure{};   ///< Set if it is alive but can no longer run collectives.
};

/// Where the scheduler sends its requests for a shard.
struct ShardAddress {
  ShardId id = 0;
  PeerId peer = 0;  ///< With replicas, its primary of the moment, which only names it in errors.
};

/// The one record of who is in the job, who has left, who is dead, who is fenced, and which shard
/// owns which rows. The scheduler actor changes it, and everything else on the scheduler's loop
/// reads it.
///
/// A member that has gone stays in the table until another takes its rank.
class ClusterMembership {
 public:
  struct Death {
    NodeId node;
    Status cause;
  };

  explicit ClusterMembership(JobShape shape) : shape_(shape) {}

  /// Replaces the member that had the same `node`, which must have gone.
  Member& admit(Member member);
  /// With an ok cause the member has left. Otherwise it is dead and, if a worker, also fenced.
  void remove(Member& member, const Status& cause);
  /// Call when the first set of nodes is complete. Before that, a death only frees a rank.
  void start();
  /// Call when the dead servers' replacements are ready, and all workers know them.
  void end_outage();
  /// Gives units to a shard, and begins the next routing epoch.
  void move(std::span<const std::uint32_t> units, const NodeId& target);

  const JobShape& shape() const { return shape_; }
  JobShape shape_for(const Member& member) const { return shape_.for_team(member.team_ranks); }
  bool has_started() const { return has_started_; }

  /// These also find members that have gone. They return null for unknown ones.
  Member* find(PeerId peer);
  Member* find(const NodeId& node);
  /// Null unless that peer is active.
  Member* active(PeerId peer);
  const std::map<NodeId, Member>& all() const { return members_; }

  /// The active shards or the active workers, in order of rank. `rank` selects one node's.
  std::vector<PeerId> peers(Role role, std::optional<int> rank = std::nullopt) const;
  std::size_t active_workers() const { return active_workers_; }
  /// Whether all shards of the server with this rank are active.
  bool has_server(int rank) const;
  /// The servers that own rows or, before the start, the first `shape().servers`.
  std::set<int> needed_servers() const;
  bool has_all_servers() const;
  /// Whether an active server has a rank beyond those that the job began with.
  bool has_added_servers() const;
  /// Rises whenever a shard comes or goes.
  std::uint64_t server_changes() const { return server_changes_; }
  /// Ok unless a member rules out that rows move.
  Status check_resizable(const Endpoint& endpoint) const;

  // The shard map, which has no shards before the start.
  const ShardMap& map() const { return map_; }
  std::uint64_t routing_epoch() const { return routing_epoch_; }
  /// The shards that own rows, by their numbers in the map.
  const std::vector<NodeId>& owners() const { return owners_; }
  /// Those of them that are active or, with replicas, all.
  std::vector<ShardAddress> owner_addresses() const;
  ShardAddress address_of(const NodeId& shard) const;
  bool owns_rows(const NodeId& shard) const { return std::ranges::binary_search(owners_, shard); }
  wire::Units units_of(const NodeId& shard) const;

  /// With replicas, the copies of each shard, by its home. Only the `Replicator` changes them.
  std::map<NodeId, ShardCopies>& copies() { return copies_; }
  const std::map<NodeId, ShardCopies>& copies() const { return copies_; }
  /// The shard actor that serves a shard: its home or its primary's host. Null if there is none.
  const Member* host_of(const NodeId& shard) const;
  /// Call after `copies` has changed.
  void update_outage();

  /// The dead nodes that have not been replaced, in the order of their deaths.
  const std::vector<Death>& deaths() const { return deaths_; }
  /// The cause of the first such death in a role, or ok.
  Status first_death(Role role) const { return first_death(role, shape_); }
  Status first_death(Role role, const JobShape& team) const;
  /// A failure from a server's death until `end_outage` or, with replicas, while some rows have no
  /// server.
  Status outage() const { return shape_.is_replicated() ? outage_ : first_death(Role::server); }
  /// The cause of the first death that the job has not got over, or ok.
  Status first_failure() const;
  const FenceList& fenced() const { return fenced_; }
  /// The workers that are replacements, each with its number of restarts.
  const wire::Directory& restart_counts() const { return restart_counts_; }

  /// What a node needs to know of the job. Only workers need the list of shards.
  wire::Roster describe(bool with_shards) const;
  static wire::Roster::Shard describe(const Member& shard);
  wire::Primaries::Primary describe_primary(const NodeId& shard) const;

  // For the state folder. The members must be restored before the map.
  void store(stored::Members& stored) const;
  void store(stored::ShardMap& stored) const;
  void store(wire::Numbers& fenced) const;
  void restore(const stored::Members& stored);
  void restore(const stored::ShardMap& stored);
  void restore(const wire::Numbers& fenced);

 private:
  void count_restart(const Member& worker);

  JobShape shape_;
  bool has_started_ = false;
  std::uint64_t routing_epoch_ = first_routing_epoch;
  std::vector<NodeId> owners_;  // Sorted.
  ShardMap map_{shape_.partitions, 0};
  std::map<NodeId, ShardCopies> copies_;
  Status outage_;
  std::uint64_t server_changes_ = 0;
  std::map<NodeId, Member> members_;
  // The rest are indexes and summaries of `members_`, kept by `admit` and `remove`.
  std::map<PeerId, Member*> by_peer_;
  std::size_t active_workers_ = 0;
  std::vector<Death> deaths_;
  FenceList fenced_;
  wire::Directory restart_counts_;
};

}  // namespace shardwire
