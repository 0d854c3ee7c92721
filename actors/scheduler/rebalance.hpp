#pragma once

#include <shardwire/node_id.hpp>

#include "storage/schema/shard_map.hpp"

namespace shardwire {

/// What it takes to give the wanted shards equal shares, with as few units moved as possible.
struct Rebalance {
  Rebalance(const NodeId& from, const NodeId& to) : source(from), target(to) {}
  /// `owners` are the shards of `map`, by number. `wanted` must not be empty.
  Rebalance(const ShardMap& map, const std::vector<NodeId>& owners,
            const std::vector<NodeId>& wanted);

  std::uint32_t partitions_to_move = 0;
  // The next move. It has no units if the shards are balanced.
  NodeId source;
  NodeId target;
  std::vector<std::uint32_t> units;
};

}  // namespace shardwire
