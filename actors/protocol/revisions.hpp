#pragma once

#include "proto/failure.hpp"
#include "transport/delivery/endpoint.hpp"
#include "transport/delivery/handshake.hpp"

namespace shardwire {

/// A scheduler or a server must be at least as new as the nodes that use it. Workers may be older.
inline Status check_is_up_to_date(const PeerInfo& node) {
  if (node.revision >= protocol_revision) return {};
  return failure(Code::refused,
                 "{} runs an older Shardwire, with protocol revision {} and not {}; upgrade the "
                 "scheduler and the servers together, and before the workers",
                 node.name, node.revision, protocol_revision);
}

}  // namespace shardwire
