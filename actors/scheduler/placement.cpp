#include "actors/scheduler/placement.hpp"

namespace shardwire {

Placement::Placement(const SchedulerState& state, const ServerWatch& watch)
    : replicas_(state.members.shape().replicas) {
  const ClusterMembership& members = state.members;
  std::map<int, Server> by_rank;
  for (const auto& [node, member] : members.all()) {
    if (node.role > Role::server) break;
    by_rank[node.rank].shards.push_back(&member);
  }
  const std::set<int> needed = members.needed_servers();
  std::map<std::string, std::size_t> servers_on;
  std::map<std::pair<std::size_t, int>, Server> by_turn;
  for (auto& [rank, server] : by_rank) {
    server.is_usable =
        members.has_server(rank) && std::ranges::all_of(server.shards, [&](const Member* shard) {
          return watch.suspicion_of(shard->peer).ok();
        });
    live_servers_ += members.has_server(rank) ? 1 : 0;
    server.is_draining = state.resize.draining.contains(rank);
    server.owns_rows = needed.contains(rank);
    const std::size_t turn = servers_on[server.shards.front()->machine]++;
    by_turn.emplace(std::pair(turn, rank), std::move(server));
  }
  for (auto& [turn, server] : by_turn) {
    position_[turn.second] = ring_.size();
    ring_.push_back(std::move(server));
  }
}

std::vector<const Member*> Placement::hosts_for(
    const NodeId& home, const std::function<bool(PeerId)>& is_avoided) const {
  std::vector<const Member*> hosts;
  const auto take_from_ring = [&](const auto& is_wanted) {
    for (std::size_t i = 0; i < ring_.size() && hosts.size() < replicas_; ++i) {
      const Server& server = ring_[(position_.at(home.rank) + i) % ring_.size()];
      const Member* host = server.shards[home.shard % server.shards.size()];
      if (server.is_usable && !is_avoided(host->peer) && std::ranges::count(hosts, host) == 0 &&
          is_wanted(server, *host))
        hosts.push_back(host);
    }
  };
  const auto is_settled = [](const Server& server, const Member&) {
    return server.owns_rows && !server.is_draining;
  };
  take_from_ring([&](const Server& server, const Member& host) {
    return host.node == home || (is_settled(server, host) &&
                                 std::ranges::count(hosts, host.machine, &Member::machine) == 0);
  });
  take_from_ring(is_settled);
  take_from_ring([](const Server& server, const Member&) { return !server.is_draining; });
  take_from_ring([](const Server&, const Member&) { return true; });
  return hosts;
}

}  // namespace shardwire
