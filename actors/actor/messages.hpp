// What actors of one process tell each other, besides the delivery layer's mail.
#pragma once

#include <shardwire/events.hpp>

#include <future>
#include <memory>

#include "actors/protocol/barrier_participants.hpp"
#include "transport/delivery/mail.hpp"

namespace shardwire {

class Call;
class BlockingExecutor;
class NodeStatus;

/// Bit i stands for the ith alternative of `Event`.
using EventKinds = std::uint32_t;

/// To any actor: drop all links, and fail whatever is open with `cause`. The actor goes on
/// answering messages. An ok cause asks for an orderly end.
struct Stop {
  Status cause;
};

/// From an actor to itself: the time has come for whatever it calls `id`.
struct Alarm {
  std::uint64_t id = 0;
};

/// From a pool to the actor that gave it work.
struct ErrandDone {
  BlockingExecutor* executor;
  Status status;
};

/// From wherever a service answers after its handler has returned, to its actor.
struct LateAnswer {
  ReturnAddress to;
  Frame frame;
};

// From callers to the worker actor.

struct Submit {
  std::shared_ptr<Call> call;
};

struct Cancel {
  std::uint64_t call = 0;
};

/// Nobody holds the call any more, and its buffers must go back.
struct Abandon {
  std::uint64_t call = 0;
};

/// From a worker to its collective actor.
struct WorkerJoined {
  std::vector<std::uint64_t> fenced;  ///< Incarnations of the workers that were declared dead.
};

// From the scheduler to the barrier and the census. Each shard of a server comes and goes.

struct NodeAdmitted {
  PeerId peer = 0;
  NodeId node;
  EventKinds wanted_events = 0;
  wire::Directory replacements{};  ///< All workers' so far.
};

struct NodeGone {
  PeerId peer = 0;
  Status cause;  ///< Ok if it left.
};

/// From `Node::barrier` to a first shard or a scheduler, and from that on to its barrier actor.
struct EnterBarrier {
  wire::EnterBarrier entry;
  Time deadline;
  std::shared_ptr<NodeStatus> outcome;
};

/// To the monitor, or to the census, which tells the monitors of the whole job.
struct Announcement {
  /// In place of a generation. A step counts as a barrier for who is late, but hooks hear nothing.
  static constexpr std::uint64_t of_step = -1;

  Event event;
  /// Of a barrier's event: its generation, and whom that waits for.
  std::uint64_t generation = 0;
  BarrierParticipants participants{};
};

/// From the metrics endpoint to the census.
struct SurveyWanted {
  std::promise<wire::Survey> survey;
};

}  // namespace shardwire
