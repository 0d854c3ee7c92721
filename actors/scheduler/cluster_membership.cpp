#include "actors/scheduler/cluster_membership.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "actors/config/settings.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

// Shards never move yet, so there is one routing.
constexpr std::uint64_t routing_epoch = 1;

constexpr std::array all_roles{Role::scheduler, Role::server, Role::worker};

Result<std::uint32_t> pick_rank(std::string_view role, const auto& join, const auto& taken,
                                std::uint32_t count) {
  if (taken.size() >= count) {
    return failure(Code::refused, "the job has all its {} {}s already", count, role);
  }
  std::uint32_t rank = join.rank();
  if (!join.has_rank()) {
    while (taken.contains(rank)) ++rank;
  }
  if (rank >= count) {
    return failure(Code::refused, "there is no {0} {1} in a job of {2} {0}s", role, rank, count);
  }
  if (taken.contains(rank)) return failure(Code::refused, "{} {} has joined already", role, rank);
  return rank;
}

std::optional<std::uint32_t> look_up(const std::map<PeerId, std::uint32_t>& ranks, PeerId peer) {
  const auto found = ranks.find(peer);
  return found == ranks.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::string list_ranks(std::string_view role, const std::vector<std::uint32_t>& ranks) {
  const auto shown = std::span(ranks).first(std::min<std::size_t>(ranks.size(), 16));
  std::string text =
      fmt::format("{}{} {}", role, ranks.size() == 1 ? "" : "s", fmt::join(shown, ", "));
  if (shown.size() < ranks.size()) text += fmt::format(" and {} more", ranks.size() - shown.size());
  return text;
}

std::uint32_t JobShape::size_of(const BarrierParticipants& participants) const {
  std::uint32_t size = 0;
  for (const Role role : all_roles) size += participants.includes(role) ? size_of(role) : 0;
  return size;
}

std::vector<NodeId> JobShape::absent_from(
    const BarrierParticipants& participants,
    const std::function<bool(const NodeId&)>& is_present) const {
  std::vector<NodeId> absent;
  for (const Role role : all_roles) {
    for (NodeId node{role}; participants.includes(role) && std::cmp_less(node.rank, size_of(role));
         ++node.rank) {
      if (!is_present(node)) absent.push_back(node);
    }
  }
  return absent;
}

std::string node_name(const NodeId& node) {
  if (node.role == Role::scheduler) return "scheduler";
  return fmt::format("{} {}", node.role == Role::server ? "server" : "worker", node.rank);
}

Status left_the_job(const NodeId& node) {
  return {Code::unreachable, node_name(node) + " has left the job"};
}

std::string list_nodes(const std::vector<NodeId>& nodes) {
  std::map<Role, std::vector<std::uint32_t>> ranks;
  for (const NodeId& node : nodes) ranks[node.role].push_back(node.rank);
  std::vector<std::string> lists;
  lists.reserve(ranks.size());
  for (const auto& [role, its] : ranks) {
    lists.push_back(role == Role::scheduler
                        ? "the scheduler"
                        : list_ranks(role == Role::server ? "server" : "worker", its));
  }
  return fmt::format("{}", fmt::join(lists, " and "));
}

Result<std::uint32_t> ClusterMembership::add_shard(PeerId peer, const wire::JoinShard& join) {
  auto server =
      std::ranges::find(servers_, join.server(), [](const auto& it) { return it.second.id; });
  const bool is_new = server == servers_.end();
  if (server_rank(peer) || worker_rank(peer) ||
      join.index() >= (is_new ? join.shard_count() : server->second.shard_count) ||
      (!is_new && server->second.shards.contains(join.index()))) {
    return Status(Code::protocol_error, "that shard cannot join");
  }
  if (is_new) {
    auto rank = pick_rank("server", join, servers_, shape_.servers);
    if (!rank.ok()) return rank;
    const auto fixed = fixed_shard_counts_.find(rank.value());
    if (fixed != fixed_shard_counts_.end() && fixed->second != join.shard_count()) {
      return failure(Code::refused, "server {} had {} shards, so its replacement cannot have {}",
                     rank.value(), fixed->second, join.shard_count());
    }
    if (shard_count_ + join.shard_count() > shape_.partitions) {
      return failure(Code::refused, "{} shards need as many partitions, but the job has {}",
                     shard_count_ + join.shard_count(), shape_.partitions);
    }
    shard_count_ += join.shard_count();
    server = servers_.emplace(rank.value(), Server{join.server(), join.shard_count(), {}}).first;
  }
  server->second.shards[join.index()] = {peer, join.offer()};
  return server_ranks_[peer] = server->first;
}

Result<std::uint32_t> ClusterMembership::add_worker(PeerId peer, const wire::JoinWorker& join) {
  if (server_rank(peer) || worker_rank(peer)) {
    return Status(Code::protocol_error, "that node has joined already");
  }
  auto rank =
      pick_rank("worker", join, worker_ranks_, shape_.is_standing() ? max_workers : shape_.workers);
  if (rank.ok()) worker_ranks_.insert(workers_[peer] = rank.value());
  return rank;
}

std::vector<PeerId> ClusterMembership::remove_server(std::uint32_t rank, bool routing_is_fixed) {
  const auto server = servers_.extract(rank);
  if (routing_is_fixed) fixed_shard_counts_[rank] = server.mapped().shard_count;
  shard_count_ -= server.mapped().shard_count;
  std::vector<PeerId> peers;
  for (const auto& [index, shard] : server.mapped().shards)
    server_ranks_.erase(peers.emplace_back(shard.peer));
  return peers;
}

void ClusterMembership::remove_worker(PeerId peer) {
  if (const auto worker = workers_.extract(peer)) worker_ranks_.erase(worker.mapped());
}

std::optional<std::uint32_t> ClusterMembership::server_rank(PeerId peer) const {
  return look_up(server_ranks_, peer);
}

std::optional<std::uint32_t> ClusterMembership::worker_rank(PeerId peer) const {
  return look_up(workers_, peer);
}

std::vector<PeerId> ClusterMembership::worker_peers() const {
  std::vector<PeerId> peers;
  peers.reserve(workers_.size());
  for (const auto& [peer, rank] : workers_) peers.push_back(peer);
  return peers;
}

bool ClusterMembership::has_all_servers() const {
  return servers_.size() == shape_.servers && server_ranks_.size() == shard_count_;
}

std::string ClusterMembership::missing() const {
  const BarrierParticipants all{
      0, BarrierParticipants::bit_of(Role::server) | BarrierParticipants::bit_of(Role::worker)};
  return list_nodes(shape_.absent_from(all, [this](const NodeId& node) {
    if (node.role == Role::worker) return worker_ranks_.contains(node.rank);
    const auto server = servers_.find(node.rank);
    return server != servers_.end() && server->second.shards.size() == server->second.shard_count;
  }));
}

std::vector<PeerId> ClusterMembership::shards() const {
  std::vector<PeerId> peers;
  for (const auto& [rank, server] : servers_) {
    for (const auto& [index, shard] : server.shards) peers.push_back(shard.peer);
  }
  return peers;
}

Status ClusterMembership::check_reach(const Origin& newcomer, const std::optional<Address>& shard) {
  const std::string host = newcomer.is_another_host ? newcomer.host : other_host_;
  const std::string address = shard && shard->is_loopback() ? to_string(*shard) : loopback_shard_;
  if (!host.empty() && !address.empty()) {
    return failure(Code::refused,
                   "the job has a node on {}, but a node gives the loopback address {}; set its "
                   "listen or advertise setting",
                   host, address);
  }
  other_host_ = host;
  loopback_shard_ = address;
  return {};
}

wire::Roster ClusterMembership::describe(bool with_shards) const {
  wire::Roster roster;
  roster.set_workers(shape_.workers);
  roster.set_partitions(shape_.partitions);
  roster.set_routing_epoch(routing_epoch);
  if (!with_shards) return roster;
  for (const auto& [rank, server] : servers_) {
    for (const auto& [index, shard] : server.shards) {
      wire::Roster::Shard& entry = *roster.add_shards();
      entry.set_name(fmt::format("server {} (shard {})", rank, index));
      *entry.mutable_offer() = shard.offer;
      entry.set_server(rank);
      entry.set_server_id(server.id);
      entry.set_index(index);
    }
  }
  return roster;
}

}  // namespace shardwire
