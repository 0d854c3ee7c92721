#include "actors/scheduler/cluster_membership.hpp"

#include <algorithm>

namespace shardwire {
namespace {

// Shards never move between servers, so there is only one routing.
constexpr std::uint64_t routing_epoch = 1;

}  // namespace

Member& ClusterMembership::admit(Member member) {
  const NodeId node = member.node;
  const Member* previous = find(node);
  if (previous != nullptr) by_peer_.erase(previous->peer);
  if (node.role == Role::worker) {
    ++active_workers_;
    std::erase_if(deaths_, [&](const Death& death) { return death.node == node; });
    if (previous != nullptr && !shape_.is_standing()) {
      member.restarts = previous->restarts + 1;
      count_restart(member);
    }
  } else {
    // Before the job starts, a server may replace one that had more shards.
    const auto first =
        members_.lower_bound({Role::server, node.rank, static_cast<int>(member.server_shards)});
    const auto end = members_.lower_bound({Role::server, node.rank + 1});
    for (auto it = first; it != end; it = members_.erase(it)) by_peer_.erase(it->second.peer);
  }
  Member& admitted = members_[node] = std::move(member);
  by_peer_[admitted.peer] = &admitted;
  return admitted;
}

void ClusterMembership::count_restart(const Member& worker) {
  auto& all = *restart_counts_.mutable_news();
  const auto found = std::ranges::find(all, worker.node.rank, &wire::WorkerNews::rank);
  wire::WorkerNews& entry = found != all.end() ? *found : *all.Add();
  entry.set_rank(worker.node.rank);
  entry.set_generation(worker.restarts);
}

void ClusterMembership::remove(Member& member, const Status& cause) {
  const NodeId node{member.node.role, member.node.rank};
  member.state = cause.ok() ? Member::State::left : Member::State::dead;
  member.cause =
      cause.ok() ? Status(Code::unreachable, node_name(node) + " has left the job") : cause;
  if (node.role == Role::worker) --active_workers_;
  if (cause.ok() || !has_started_) return;
  if (node.role == Role::worker) fenced_.add(member.incarnation);
  if (std::ranges::count(deaths_, node, &Death::node) == 0) deaths_.push_back({node, cause});
}

void ClusterMembership::end_outage() {
  std::erase_if(deaths_, [](const Death& death) { return death.node.role == Role::server; });
}

Member* ClusterMembership::find(PeerId peer) {
  const auto found = by_peer_.find(peer);
  return found == by_peer_.end() ? nullptr : found->second;
}

Member* ClusterMembership::find(const NodeId& node) {
  const auto found = members_.find(node);
  return found == members_.end() ? nullptr : &found->second;
}

Member* ClusterMembership::active(PeerId peer) {
  Member* member = find(peer);
  return member != nullptr && member->is_active() ? member : nullptr;
}

std::vector<PeerId> ClusterMembership::peers(Role role, std::optional<int> rank) const {
  std::vector<PeerId> found;
  for (auto it = members_.lower_bound({role, rank.value_or(0)}); it != members_.end(); ++it) {
    const auto& [node, member] = *it;
    if (node.role != role || node.rank != rank.value_or(node.rank)) break;
    if (member.is_active()) found.push_back(member.peer);
  }
  return found;
}

bool ClusterMembership::has_server(int rank) const {
  const std::vector<PeerId> shards = peers(Role::server, rank);
  return !shards.empty() && shards.size() == by_peer_.at(shards.front())->server_shards;
}

bool ClusterMembership::has_all_servers() const {
  for (int rank = 0; std::cmp_less(rank, shape_.servers); ++rank) {
    if (!has_server(rank)) return false;
  }
  return true;
}

Status ClusterMembership::first_death(Role role) const {
  const auto found =
      std::ranges::find(deaths_, role, [](const Death& death) { return death.node.role; });
  return found == deaths_.end() ? Status() : found->cause;
}

wire::Roster ClusterMembership::describe(bool with_shards) const {
  wire::Roster roster;
  roster.set_workers(shape_.workers);
  roster.set_partitions(shape_.partitions);
  roster.set_routing_epoch(routing_epoch);
  if (!with_shards) return roster;
  for (const PeerId peer : peers(Role::server)) {
    const Member& shard = *by_peer_.at(peer);
    wire::Roster::Shard& entry = *roster.add_shards();
    entry.set_name(to_string(shard.node));
    *entry.mutable_offer() = shard.addresses;
    entry.set_server(shard.node.rank);
    entry.set_server_id(shard.server_id);
    entry.set_index(shard.node.shard);
  }
  return roster;
}

}  // namespace shardwire
