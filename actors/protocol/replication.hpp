// What the scheduler, the servers and the workers share of the protocol in docs/replicas.md.
#pragma once

#include <shardwire/broker/clock.hpp>
#include <shardwire/broker/frame.hpp>
#include <shardwire/node_id.hpp>

#include "proto/failure.hpp"

namespace shardwire {

/// Names a shard wherever its copies are. 0 stands for a server's own shard in a job without
/// replicas.
using ShardId = std::uint32_t;

/// A shard is named after its *home*: the shard actor that is its primary when all is well.
inline ShardId shard_id(const NodeId& home) {
  return ((static_cast<ShardId>(home.rank) + 1) << 8U) | static_cast<ShardId>(home.shard);
}
inline ShardId shard_id(const wire::Roster::Shard& home) {
  return shard_id({Role::server, static_cast<int>(home.server()), static_cast<int>(home.index())});
}
inline NodeId home_of(ShardId shard) {
  return {Role::server, static_cast<int>(shard >> 8U) - 1, static_cast<int>(shard & 255U)};
}

inline constexpr std::uint32_t scheduler_write_rank = UINT32_MAX;

inline constexpr Duration lease_time = std::chrono::milliseconds(50);
/// Longer than the lease, since the two clocks may run at different rates.
inline constexpr Duration granted_lease_time = std::chrono::milliseconds(55);

inline Frame wrong_term_reply() {
  Frame reply;
  reply.header.mutable_wrong_term();
  *reply.header.mutable_failure() = to_wire({Code::unreachable, "the shard has another primary"});
  return reply;
}

}  // namespace shardwire
