// The events that hooks receive. See `Extensions::add_hook` and docs/monitoring.md.
#pragma once

#include <shardwire/node_id.hpp>
#include <shardwire/status.hpp>

#include <chrono>
#include <variant>

namespace shardwire {

// Job-wide events, which the scheduler reports.

/// A node that joins first receives this event for every node that is already in the job.
struct NodeJoined {
  NodeId node;
};

struct NodeLeft {
  NodeId node;
  Status cause;  ///< Ok if the node left cleanly, otherwise why it died.
};

/// The node's link to the scheduler broke, or the node has been silent for half of `dead_after`.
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

/// In a job with replicas, another server has taken over a shard from `node`. The cause is
/// `data_lost` if all copies had died. A visitor without a case for it takes it as its base.
struct ShardFailedOver : NodeSuspected {
  NodeId shard;    ///< The server and shard that it is named after.
  int new_server;  ///< A rank.
};

// Events on the node that runs the hook.

struct LinkUp {
  std::string peer;  ///< A description for people to read.
};

struct LinkDown {
  std::string peer;
  Status cause;
};

struct CallFinished {
  std::uint64_t id;    ///< The call's `Rpc::id`.
  std::string call;    ///< A method name, such as "pull" or "all_reduce", or "service".
  std::string target;  ///< The name of the table or service, if any.
  std::chrono::nanoseconds latency;
  std::uint64_t bytes;  ///< Size of the keys, values and messages sent and received.
  Status status;
};

/// Later versions may add alternatives at the end.
using Event = std::variant<NodeJoined, NodeLeft, NodeSuspected, BarrierEntered, BarrierReleased,
                           CheckpointSaved, LinkUp, LinkDown, CallFinished, ShardFailedOver>;

}  // namespace shardwire
