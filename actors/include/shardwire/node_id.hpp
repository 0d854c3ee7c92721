#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace shardwire {

enum class Role : std::uint8_t { scheduler, server, worker };

/// Identifies a node, or one shard of a server.
struct NodeId {
  Role role = Role::scheduler;
  int rank = 0;
  int shard = 0;
  auto operator<=>(const NodeId&) const = default;
};

/// Such as "server 1 (shard 0)".
std::string to_string(const NodeId& node);

}  // namespace shardwire
