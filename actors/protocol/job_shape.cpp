#include "actors/protocol/job_shape.hpp"

#include <fmt/format.h>

#include <map>
#include <span>

namespace shardwire {
namespace {

constexpr std::array all_roles{Role::scheduler, Role::server, Role::worker};

std::string list_ranks(Role role, std::span<const int> ranks) {
  if (role == Role::scheduler) return "the scheduler";
  const auto shown = ranks.first(std::min<std::size_t>(ranks.size(), 16));
  std::string text = fmt::format("{}{} {}", role == Role::server ? "server" : "worker",
                                 ranks.size() == 1 ? "" : "s", fmt::join(shown, ", "));
  if (shown.size() < ranks.size()) text += fmt::format(" and {} more", ranks.size() - shown.size());
  return text;
}

}  // namespace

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
    if (!participants.includes(role)) continue;
    for (std::uint32_t rank = 0; rank < size_of(role); ++rank) {
      const NodeId node =
          role == Role::worker ? worker(rank) : NodeId{role, static_cast<int>(rank)};
      if (!is_present(node)) absent.push_back(node);
    }
  }
  return absent;
}

std::string JobShape::list(std::vector<NodeId> nodes) const {
  for (NodeId& node : nodes) {
    if (node.role == Role::worker) node.rank -= static_cast<int>(first_worker);
  }
  return list_nodes(nodes);
}

JobShape JobShape::for_team(const wire::TeamRanks& team) const {
  JobShape shape = *this;
  if (team.size() != 0) shape.workers = team.size();
  shape.first_worker = team.first_rank();
  return shape;
}

wire::TeamRanks JobShape::team_ranks() const {
  wire::TeamRanks ranks;
  ranks.set_first_rank(first_worker);
  ranks.set_size(workers);
  return ranks;
}

std::string to_string(const NodeId& node) {
  const std::string name = list_ranks(node.role, {&node.rank, 1});
  return node.role == Role::server ? fmt::format("{} (shard {})", name, node.shard) : name;
}

std::string node_name(const NodeId& node) {
  return node.role == Role::scheduler ? "scheduler" : list_ranks(node.role, {&node.rank, 1});
}

std::string list_nodes(const std::vector<NodeId>& nodes) {
  std::map<Role, std::vector<int>> by_role;
  for (const NodeId& node : nodes) by_role[node.role].push_back(node.rank);
  std::string text;
  for (const auto& [role, ranks] : by_role)
    text += (text.empty() ? "" : " and ") + list_ranks(role, ranks);
  return text;
}

}  // namespace shardwire
