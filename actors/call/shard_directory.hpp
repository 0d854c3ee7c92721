#pragma once

#include <shardwire/broker/link.hpp>

#include <atomic>

#include "storage/schema/shard_map.hpp"

namespace shardwire {

/// The job's shards in one routing epoch, as a worker sees them. A call is split by the directory
/// of its time, and the worker actor splits it again if rows have moved since.
struct ShardDirectory {
  ShardDirectory(std::uint64_t routing_epoch, ShardMap shard_map)
      : epoch(routing_epoch), map(std::move(shard_map)), sharing(map.shards()) {}

  const std::uint64_t epoch;
  const ShardMap map;
  /// What each shard's link can do. It is set before that shard's first reply.
  std::vector<std::atomic<Sharing>> sharing;
  std::atomic<bool> may_share_later = false;  ///< Some shards have not been dialed yet.
};

using Shards = std::shared_ptr<const ShardDirectory>;

}  // namespace shardwire
