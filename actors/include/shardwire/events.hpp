// What hooks are told. `Extensions::add_hook` installs one, and docs/monitoring.md is the guide.
#pragma once

#include <shardwire/node_id.hpp>
#include <shardwire/status.hpp>

#include <chrono>
#include <variant>

namespace shardwire {

// Of the whole job, as the scheduler sees it.

/// A node that joins hears first of all that are there.
struct NodeJoined {
  NodeId node;
};

struct NodeLeft {
  NodeId node;
  Status cause;  ///< Ok unless it died.
};

/// Its link to the scheduler has broken, or it has been silent for half of `dead_after`.
struct NodeSuspected {
  NodeId node;
  Status cause;
};

struct BarrierEntered {
  std::string name;
  NodeId node;
};

struct BarrierReleased {
  std::string name;
  Status status;
};

struct CheckpointSaved {
  std::string folder;
  std::uint64_t generation;
};

// Of the hook's own node.

struct LinkUp {
  std::string peer;  ///< For people to read.
};

struct LinkDown {
  std::string peer;
  Status cause;
};

struct CallFinished {
  std::uint64_t id;    ///< As `Rpc::id`.
  std::string call;    ///< The method, such as "pull" or "all_reduce", or "service".
  std::string target;  ///< The table or the service, if any.
  std::chrono::nanoseconds latency;
  std::uint64_t bytes;  ///< Of the keys, values and messages that the caller gave and got.
  Status status;
};

/// Later versions may add alternatives at the end.
using Event = std::variant<NodeJoined, NodeLeft, NodeSuspected, BarrierEntered, BarrierReleased,
                           CheckpointSaved, LinkUp, LinkDown, CallFinished>;

}  // namespace shardwire
