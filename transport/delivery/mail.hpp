// The messages that the delivery layer sends to actors.
#pragma once

#include <shardwire/broker/clock.hpp>
#include <shardwire/broker/link.hpp>

#include <optional>
#include <vector>

#include "transport/delivery/route.hpp"

namespace shardwire {

/// Identifies a peer within one endpoint. Ids are never reused, and 0 means no peer.
using PeerId = std::uint64_t;

/// Everything that is needed to answer a request, now or later.
struct ReturnAddress {
  PeerId peer = 0;
  std::uint64_t stream = 0;
  std::uint64_t sequence = 0;
  std::uint64_t loan = 0;
  /// Slightly before the sender's deadline, so that a reply sent by then still finds it waiting.
  Time answer_by = never;
  std::uint32_t priority = 0;
  Time arrived = never;  ///< Set only if the sender asks how long the request was held.
};

struct Request {
  ReturnAddress from;
  Frame frame;
  /// Set if the request was already executed and its reply was lost. This is that reply without its
  /// rows: the actor must read the rows again and change nothing. The delivery layer handles all
  /// other duplicates itself.
  std::shared_ptr<const Frame> earlier_reply;
};

/// The outcome of a request. Each request with a continuation gets one, unless it is withdrawn.
struct Reply {
  enum class Fate : std::uint8_t {
    answered,  ///< If the answer is a failure, it says whether the peer changed anything.
    unsent,
    unknown,  ///< Sent, but the deadline passed or the peer was lost.
  };

  std::function<void(Reply&)> then;  ///< The request's continuation, which the recipient calls.
  Fate fate = Fate::answered;
  Status status;  ///< A failure names the peer.
  Frame frame{};
  /// If the answer is `wrong_shard`, the request comes back, so that it can be sent elsewhere.
  std::shared_ptr<Frame> request{};
};

/// A peer is gone for good. Its open requests have already failed.
struct PeerLost {
  PeerId peer = 0;
  Status cause;
  Time since;  ///< When its last link ended.
};

/// A link has come up, gone down or fallen silent.
struct LinkChanged {
  enum class State : std::uint8_t {
    up,
    silent,  ///< A peer has missed heartbeats for half of the time that would make it dead.
    broken,  ///< The peer may still reconnect.
    ended,
    unreachable,  ///< A peer that we wait for has sent nothing, and is being dialed again.
    reachable,    ///< It has answered after all or, if there is a `cause`, we have given it up.
  };
  struct NewRoute {
    std::string scheme;
    std::vector<Route> skipped_routes;  ///< The faster routes, each with its failure.
  };

  PeerId peer = 0;
  std::string name;
  State state = State::up;
  Status cause;
  std::size_t resent = 0;  ///< How many requests were sent again on a link that has come up.
  /// Set when a link that we dialed comes up for the first time, or on a different route.
  std::optional<NewRoute> new_route{};
};

/// An actor's mailbox. `deliver` only queues the message, and never handles it before returning.
class Recipient {
 public:
  virtual ~Recipient() = default;
  /// These two take the fields of a `Request` and of a `Reply`, which they build in the queue. Each
  /// move of a frame costs about 1% of a small call.
  virtual void deliver(const ReturnAddress& from, Frame&& frame,
                       std::shared_ptr<const Frame> earlier_reply) const = 0;
  virtual void deliver(std::function<void(Reply&)>&& then, Reply::Fate fate, Status&& status,
                       Frame&& frame, std::shared_ptr<Frame> request) const = 0;
  virtual void deliver(PeerLost&& lost) const = 0;
  virtual void deliver(LinkChanged&& change) const = 0;
};

/// What to do with the reply to a request, and which actor does it. If empty, the reply is ignored.
struct Continuation {
  const Recipient* actor = nullptr;
  std::function<void(Reply&)> run{};

  /// Queues the reply in the actor's mailbox. Later calls do nothing.
  void deliver(Reply::Fate fate, Status status, Frame&& frame,
               std::shared_ptr<Frame> request = nullptr) {
    if (actor == nullptr) return;
    std::exchange(actor, nullptr)
        ->deliver(std::move(run), fate, std::move(status), std::move(frame), std::move(request));
  }
  void fail(Reply::Fate fate, const Status& cause) {
    if (actor != nullptr) deliver(fate, cause, {});
  }
};

}  // namespace shardwire
