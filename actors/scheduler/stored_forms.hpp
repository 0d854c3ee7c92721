// Conversions that several parts of the scheduler need for the state folder.
#pragma once

#include <shardwire/node_id.hpp>
#include <shardwire/scheduler_state.pb.h>

#include "proto/failure.hpp"

namespace shardwire {

inline stored::NodeId to_stored(const NodeId& node) {
  stored::NodeId stored;
  stored.set_role(static_cast<std::uint32_t>(node.role));
  stored.set_rank(node.rank);
  stored.set_shard(node.shard);
  return stored;
}

inline NodeId from_stored(const stored::NodeId& node) {
  return {static_cast<Role>(node.role()), static_cast<int>(node.rank()),
          static_cast<int>(node.shard())};
}

/// Unlike `from_wire`, allows an ok status.
inline Status from_stored(const wire::Failure& status) {
  return static_cast<Code>(status.code()) == Code::ok ? Status() : from_wire(status);
}

}  // namespace shardwire
