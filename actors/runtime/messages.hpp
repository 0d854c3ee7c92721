// What actors of one process tell each other, besides the delivery layer's mail.
#pragma once

#include <memory>

#include "transport/delivery/mail.hpp"

namespace shardwire {

class Call;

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

// From the scheduler to the barrier. A worker also tells its collective actor that it has joined.

struct WorkerJoined {
  PeerId peer = 0;
  std::uint32_t rank = 0;
  wire::Directory replacements;  ///< All so far.
};

struct WorkerGone {
  PeerId peer = 0;
  Status cause;
};

}  // namespace shardwire
