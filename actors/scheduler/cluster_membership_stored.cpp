// The part of `ClusterMembership` that converts it to and from its form in the state folder.
#include "actors/scheduler/cluster_membership.hpp"
#include "actors/scheduler/stored_forms.hpp"

namespace shardwire {

void ClusterMembership::store(stored::Members& stored) const {
  for (const auto& [node, member] : members_) {
    stored::Member& entry = *stored.add_members();
    *entry.mutable_node() = to_stored(node);
    entry.set_peer(member.peer);
    entry.set_state(static_cast<std::uint32_t>(member.state));
    *entry.mutable_cause() = to_wire(member.cause);
    entry.set_incarnation(member.incarnation);
    entry.set_has_services(member.has_services);
    *entry.mutable_addresses() = member.addresses;
    entry.set_server_id(member.server_id);
    entry.set_server_shards(member.server_shards);
    entry.set_machine(member.machine);
    entry.set_name_space(member.name_space);
    entry.set_team(member.team);
    *entry.mutable_team_ranks() = member.team_ranks;
    entry.set_restarts(member.restarts);
    *entry.mutable_leave() = member.leave;
    *entry.mutable_collective_failure() = to_wire(member.collective_failure);
  }
  for (const auto& [node, cause] : deaths_) {
    stored::Members::Death& entry = *stored.add_deaths();
    *entry.mutable_node() = to_stored(node);
    *entry.mutable_cause() = to_wire(cause);
  }
  if (!restart_counts_.news().empty()) *stored.mutable_restart_counts() = restart_counts_;
}

void ClusterMembership::restore(const stored::Members& stored) {
  for (const stored::Member& entry : stored.members()) {
    const NodeId node = from_stored(entry.node());
    Member& member =
        members_[node] = {.node = node,
                          .peer = entry.peer(),
                          .state = static_cast<Member::State>(entry.state()),
                          .cause = from_stored(entry.cause()),
                          .incarnation = entry.incarnation(),
                          .has_services = entry.has_services(),
                          .addresses = entry.addresses(),
                          .server_id = entry.server_id(),
                          .server_shards = entry.server_shards(),
                          .machine = entry.machine(),
                          .name_space = entry.name_space(),
                          .team = entry.team(),
                          .team_ranks = entry.team_ranks(),
                          .restarts = entry.restarts(),
                          .leave = entry.leave(),
                          .collective_failure = from_stored(entry.collective_failure())};
    by_peer_[member.peer] = &member;
    if (node.role == Role::worker && member.is_active()) ++active_workers_;
  }
  for (const stored::Members::Death& entry : stored.deaths())
    deaths_.push_back({from_stored(entry.node()), from_wire(entry.cause())});
  restart_counts_ = stored.restart_counts();
  ++server_changes_;
}

void ClusterMembership::store(stored::ShardMap& stored) const {
  if (!has_started_) return;
  stored.set_has_started(true);
  stored.set_routing_epoch(routing_epoch_);
  for (const NodeId& shard : owners_) *stored.add_owners() = to_stored(shard);
  if (routing_epoch_ != first_routing_epoch)
    stored.mutable_listed_owners()->Add(map_.owners().begin(), map_.owners().end());
  for (const auto& [shard, copies] : copies_) {
    stored::ShardCopies& entry = *stored.add_copies();
    *entry.mutable_shard() = to_stored(shard);
    for (const ShardCopies::Copy& copy : copies.chain) {
      stored::ShardCopies::Copy& link = *entry.add_chain();
      *link.mutable_host() = to_stored(copy.host);
      link.set_peer(copy.peer);
      link.set_is_current(copy.is_current);
      link.set_since(copy.since);
      link.set_link(copy.link);
      link.set_predecessor(copy.predecessor);
    }
    entry.set_term(copies.term);
    entry.set_primary_term(copies.primary_term);
    entry.set_first_term(copies.first_term);
    entry.set_failed_server(copies.failed_server);
    entry.set_is_handing_over(copies.is_handing_over);
    *entry.mutable_outage() = to_wire(copies.outage);
  }
}

void ClusterMembership::restore(const stored::ShardMap& stored) {
  has_started_ = stored.has_started();
  routing_epoch_ = stored.routing_epoch();
  for (const stored::NodeId& shard : stored.owners()) owners_.push_back(from_stored(shard));
  map_ = ShardMap(shape_.partitions, stored.owners_size(), stored.listed_owners());
  for (const stored::ShardCopies& entry : stored.copies()) {
    ShardCopies& copies = copies_[from_stored(entry.shard())];
    for (const stored::ShardCopies::Copy& copy : entry.chain())
      copies.chain.push_back({from_stored(copy.host()), copy.peer(), copy.is_current(),
                              copy.since(), copy.link(), copy.predecessor()});
    copies.term = entry.term();
    copies.primary_term = entry.primary_term();
    copies.first_term = entry.first_term();
    copies.failed_server = static_cast<int>(entry.failed_server());
    copies.is_handing_over = entry.is_handing_over();
    copies.outage = from_stored(entry.outage());
  }
  update_outage();
}

void ClusterMembership::store(wire::Numbers& fenced) const {
  fenced.mutable_numbers()->Add(fenced_.begin(), fenced_.end());
}

void ClusterMembership::restore(const wire::Numbers& fenced) {
  for (const std::uint64_t incarnation : fenced.numbers()) fenced_.add(incarnation);
}

}  // namespace shardwire
