#include "actors/scheduler/cluster_membership.hpp"

#include <algorithm>

#include "proto/failure.hpp"
#include "transport/delivery/handshake.hpp"

namespace shardwire {

std::string Member::name() const {
  if (team.empty()) return node_name(node);
  return fmt::format("worker {} of team {:?}", node.rank - team_ranks.first_rank(), team);
}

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
    ++server_changes_;
    if (shape_.is_replicated())
      std::erase_if(deaths_, [&](const Death& death) { return death.node == node; });
    // A server may have fewer shards than the last one of its rank, unless it replaces that.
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
      cause.ok() ? Status(Code::unreachable, member.name() + " has left the job") : cause;
  if (node.role == Role::worker) --active_workers_;
  if (node.role == Role::server) ++server_changes_;
  if (cause.ok() || !has_started_) return;
  if (node.role == Role::worker) fenced_.add(member.incarnation);
  if (std::ranges::count(deaths_, node, &Death::node) == 0) deaths_.push_back({node, cause});
}

void ClusterMembership::start() {
  for (const auto& [node, member] : members_) {
    if (node.role == Role::server && std::cmp_less(node.rank, shape_.servers))
      owners_.push_back(node);
  }
  map_ = ShardMap(shape_.partitions, static_cast<std::uint32_t>(owners_.size()));
  has_started_ = true;
}

void ClusterMembership::move(std::span<const std::uint32_t> units, const NodeId& target) {
  std::vector<NodeId> by_unit;
  by_unit.reserve(map_.owners().size());
  for (const std::uint32_t shard : map_.owners()) by_unit.push_back(owners_[shard]);
  for (const std::uint32_t unit : units) by_unit.at(unit) = target;
  const std::set<NodeId> shards(by_unit.begin(), by_unit.end());
  owners_.assign(shards.begin(), shards.end());
  std::vector<std::uint32_t> numbers;
  numbers.reserve(by_unit.size());
  for (const NodeId& shard : by_unit)
    numbers.push_back(
        static_cast<std::uint32_t>(std::ranges::lower_bound(owners_, shard) - owners_.begin()));
  map_ = ShardMap(shape_.partitions, static_cast<std::uint32_t>(owners_.size()), numbers);
  ++routing_epoch_;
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

std::set<int> ClusterMembership::needed_servers() const {
  std::set<int> ranks;
  for (int rank = 0; !has_started_ && std::cmp_less(rank, shape_.servers); ++rank)
    ranks.insert(rank);
  for (const NodeId& shard : owners_) ranks.insert(shard.rank);
  return ranks;
}

bool ClusterMembership::has_all_servers() const {
  return std::ranges::all_of(needed_servers(), [this](int rank) { return has_server(rank); });
}

bool ClusterMembership::has_added_servers() const {
  const std::vector<PeerId> shards = peers(Role::server);
  return !shards.empty() &&
         std::cmp_greater_equal(by_peer_.at(shards.back())->node.rank, shape_.servers);
}

Status ClusterMembership::check_resizable(const Endpoint& endpoint) const {
  if (shape_.servers == 0) return {Code::refused, "the job was started without servers"};
  for (const auto& [node, member] : members_) {
    if (!member.is_active()) continue;
    if (node.role == Role::server && member.has_services)
      return failure(Code::refused, "{} has services, whose state cannot move", node_name(node));
    if (endpoint.describe(member.peer).revision < protocol_revision)
      return failure(Code::refused,
                     "{} runs an older Shardwire, which cannot follow rows that move",
                     node_name(node));
  }
  return {};
}

std::vector<ShardAddress> ClusterMembership::owner_addresses() const {
  std::vector<ShardAddress> found;
  for (const NodeId& shard : owners_) {
    if (shape_.is_replicated() || members_.at(shard).is_active())
      found.push_back(address_of(shard));
  }
  return found;
}

ShardAddress ClusterMembership::address_of(const NodeId& shard) const {
  const Member* host = host_of(shard);
  return {shape_.is_replicated() ? shard_id(shard) : 0, host == nullptr ? 0 : host->peer};
}

const Member* ClusterMembership::host_of(const NodeId& shard) const {
  if (!shape_.is_replicated()) return &members_.at(shard);
  const auto found = copies_.find(shard);
  if (found == copies_.end() || found->second.chain.empty()) return nullptr;
  return &members_.at(found->second.chain.front().host);
}

void ClusterMembership::update_outage() {
  outage_ = {};
  for (const auto& [shard, copies] : copies_) {
    if (outage_.ok() && copies.chain.empty() && owns_rows(shard)) outage_ = copies.outage;
  }
}

Status ClusterMembership::first_failure() const {
  if (!shape_.is_replicated()) return deaths_.empty() ? Status() : deaths_.front().cause;
  return outage_.ok() ? first_death(Role::worker) : outage_;
}

wire::Units ClusterMembership::units_of(const NodeId& shard) const {
  wire::Units units;
  const auto number = std::ranges::find(owners_, shard) - owners_.begin();
  for (std::uint32_t unit = 0; !owners_.empty() && unit < map_.owners().size(); ++unit) {
    if (std::cmp_equal(map_.owners()[unit], number)) units.add_units(unit);
  }
  return units;
}

Status ClusterMembership::first_death(Role role, const JobShape& team) const {
  const auto found = std::ranges::find_if(
      deaths_, [&](const Death& death) { return death.node.role == role && team.has(death.node); });
  return found == deaths_.end() ? Status() : found->cause;
}

wire::Roster ClusterMembership::describe(bool with_shards) const {
  wire::Roster roster;
  roster.set_workers(shape_.workers);
  roster.set_partitions(shape_.partitions);
  roster.set_routing_epoch(routing_epoch_);
  if (!with_shards) return roster;
  for (const NodeId& shard : owners_) *roster.add_shards() = describe(members_.at(shard));
  const std::span<const std::uint32_t> owners = map_.listed_owners();
  roster.mutable_owners()->Add(owners.begin(), owners.end());
  if (!shape_.is_replicated()) return roster;
  wire::Primaries& primaries = *roster.mutable_primaries();
  for (const auto& [shard, copies] : copies_) *primaries.add_primaries() = describe_primary(shard);
  for (int i = 0; i < roster.shards_size(); ++i) {
    if (!members_.at(owners_[i]).is_active()) roster.mutable_shards(i)->clear_offer();
  }
  return roster;
}

wire::Primaries::Primary ClusterMembership::describe_primary(const NodeId& shard) const {
  const ShardCopies& copies = copies_.at(shard);
  wire::Primaries::Primary primary;
  primary.set_shard(shard_id(shard));
  primary.set_term(copies.primary_term);
  primary.set_first_term(copies.first_term);
  if (const Member* host = host_of(shard)) {
    *primary.mutable_host() = describe(*host);
  } else {
    *primary.mutable_outage() = to_wire(copies.outage);
  }
  return primary;
}

wire::Roster::Shard ClusterMembership::describe(const Member& shard) {
  wire::Roster::Shard entry;
  entry.set_name(to_string(shard.node));
  *entry.mutable_offer() = shard.addresses;
  entry.set_server(shard.node.rank);
  entry.set_server_id(shard.server_id);
  entry.set_index(shard.node.shard);
  return entry;
}

}  // namespace shardwire
