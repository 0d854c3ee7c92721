// What the delivery layer hands to actors.
#pragma once

#include <shardwire/broker/clock.hpp>
#include <shardwire/broker/link.hpp>

#include <vector>

#include "transport/delivery/route.hpp"

namespace shardwire {

/// Names a peer within one endpoint. Never reused.
using PeerId = std::uint64_t;

/// All that is needed to answer a request, now or later.
struct ReturnAddress {
  PeerId peer = 0;
  std::uint64_t stream = 0;
  std::uint64_t sequence = 0;
  std::uint64_t loan = 0;
  /// The last moment at which an answer is likely to find the sender still waiting.
  Time answer_by = never;
  std::uint32_t priority = 0;
};

struct Request {
  ReturnAddress from;
  Frame frame;
  /// If set, the request was carried out before, and this reply to it was lost. It lacks its first
  /// part. The actor must read that again and change nothing. Other repeats never reach an actor.
  std::shared_ptr<const Frame> earlier_reply;
};

/// The sender's own name for a request, which comes back with the reply.
struct Tag {
  std::uint64_t call = 0;
  std::size_t part = 0;
};

/// The end of a request. Each gets exactly one, unless it was withdrawn.
struct Reply {
  enum class Fate : std::uint8_t {
    answered,  ///< A failure says whether the peer did anything.
    unsent,
    unknown,  ///< Sent, but the deadline passed or the peer was lost.
  };

  Tag tag;
  Fate fate = Fate::answered;
  Status status;  ///< A failure names the peer.
  Frame frame;
};

struct PeerLost {
  PeerId peer = 0;
  Status cause;
  Time since;  ///< When its last link ended.
};

/// The first link to a peer that was dialed is up, or a later one that takes another route.
struct LinkChosen {
  PeerId peer = 0;
  std::string name;
  std::string scheme;
  std::vector<Route> passed_over;
};

/// Any link has come up, gone down or fallen silent.
struct LinkChanged {
  enum class State : std::uint8_t {
    up,
    silent,  ///< A watched peer, for half of its limit.
    broken,  ///< The peer may come back.
    ended,
    unreachable,  ///< Nothing has come from a peer that we wait for. It is being dialed again.
    reachable,    ///< That is over: it has answered, or with a `cause`, we wait for it no more.
  };

  PeerId peer = 0;
  std::string name;
  State state = State::up;
  Status cause;            ///< Unless it is up.
  std::size_t resent = 0;  ///< Requests that were sent again, now that it is up.
};

/// Takes mail for an actor, and must not act on it before returning.
class Recipient {
 public:
  virtual ~Recipient() = default;
  virtual void deliver(Request&& request) const = 0;
  virtual void deliver(Reply&& reply) const = 0;
  virtual void deliver(PeerLost&& lost) const = 0;
  virtual void deliver(LinkChosen&& choice) const = 0;
  virtual void deliver(LinkChanged&& change) const = 0;
};

}  // namespace shardwire
