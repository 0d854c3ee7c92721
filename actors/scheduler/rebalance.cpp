#include "actors/scheduler/rebalance.hpp"

#include <array>
#include <map>

namespace shardwire {
namespace {

/// One shard's units of one kind of routing.
struct Holding {
  std::vector<std::uint32_t> units;
  std::int64_t share = 0;

  std::int64_t surplus() const { return std::ssize(units) - share; }
};

using Holdings = std::map<NodeId, Holding>;

Holdings holdings_of(const ShardMap& map, std::uint32_t first_unit,
                     const std::vector<NodeId>& owners, std::vector<NodeId> wanted) {
  Holdings holdings;
  for (std::uint32_t unit = first_unit; unit < first_unit + map.partitions(); ++unit)
    holdings[owners[map.owners()[unit]]].units.push_back(unit);
  // The remainder of the division stays with the shards that have most.
  std::ranges::stable_sort(wanted, std::greater(),
                           [&](const NodeId& shard) { return holdings[shard].units.size(); });
  const auto [share, remainder] = std::div(std::int64_t{map.partitions()}, std::ssize(wanted));
  for (std::int64_t i = 0; i < std::ssize(wanted); ++i)
    holdings[wanted[i]].share = share + (i < remainder ? 1 : 0);
  return holdings;
}

}  // namespace

Rebalance::Rebalance(const ShardMap& map, const std::vector<NodeId>& owners,
                     const std::vector<NodeId>& wanted) {
  std::array kinds{holdings_of(map, 0, owners, wanted),
                   holdings_of(map, map.partitions(), owners, wanted)};
  for (const Holdings& holdings : kinds) {
    std::int64_t surplus = 0;
    for (const auto& [shard, holding] : holdings)
      surplus += std::max<std::int64_t>(holding.surplus(), 0);
    if (surplus <= partitions_to_move) continue;
    partitions_to_move = static_cast<std::uint32_t>(surplus);
    // A shard that is being drained goes first, since it may have little time.
    source = std::ranges::max_element(holdings, {}, [](const auto& entry) {
               return std::pair(entry.second.share == 0 && entry.second.surplus() > 0,
                                entry.second.surplus());
             })->first;
    target = std::ranges::min_element(holdings, {}, [](const auto& entry) {
               return entry.second.surplus();
             })->first;
  }
  if (partitions_to_move == 0) return;
  // The units are evenly spaced, in case a table's keys fill only a part of its range.
  for (Holdings& holdings : kinds) {
    const Holding& from = holdings[source];
    const std::int64_t count = std::min(from.surplus(), -holdings[target].surplus());
    for (std::int64_t i = 0; i < count; ++i)
      units.push_back(from.units[i * std::ssize(from.units) / count]);
  }
}

}  // namespace shardwire
