#pragma once

#include "actors/actor/actor.hpp"
#include "storage/kernels/copy_strategy.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// A worker's links to other workers. It listens once it is asked to, and dials a worker when it
/// first has something for it, after asking the scheduler where that one is.
class PeerConnections {
 public:
  /// The tag of the scheduler's answers about where a rank is. Their part is the rank.
  static constexpr std::uint64_t lookup_tag = -1;

  /// `uplink` leads to the scheduler.
  PeerConnections(const Context& context, Endpoint& uplink, PeerId scheduler)
      : context_(context),
        uplink_(uplink),
        scheduler_(scheduler),
        endpoint_(context.loop, *context.settings.token, context.self) {}

  /// Listens, and tells the scheduler where. Throws `Error`.
  void announce(Tag tag);

  void send(int rank, Outgoing&& request);
  void acknowledge(const Request& request) {
    if (!request.frame.header.is_post()) endpoint_.reply(request.from);
  }
  void acknowledge(const ReturnAddress& from) { endpoint_.reply(from); }

  /// Sends a request behind all posts to it. Returns how many replies will come.
  std::size_t flush(int rank, Tag tag);
  /// Null unless that worker reads our segments in place.
  CopyStrategy* copy_strategy_to(int rank);
  std::optional<int> rank_of(PeerId peer) const;

  /// Takes the scheduler's answer. A failure means that the rank cannot be reached.
  Status on_found(const Reply& reply);
  void on_linked(const LinkChosen& choice);

  /// Notes where its pieces come from. On one link both ways, TCP's acknowledgements ride with the
  /// data, so if it `leads` we send there too, from the next `swap_links` on.
  void on_heard(int rank, PeerId peer, bool leads);

  /// Where it was last heard. 0 if nowhere, or its pieces stay in its own memory.
  PeerId link_from(int rank) const;
  Endpoint& endpoint() { return endpoint_; }

  /// Call while no flow is under way, since their pieces must keep their order.
  void swap_links();

  /// What was sent to it fails. A later send looks for its replacement.
  void drop(int rank, const Status& cause);
  void close(const Status& cause) { endpoint_.close(cause); }

 private:
  struct Neighbour {
    PeerId peer = 0;
    std::optional<CopyStrategy> copy_strategy;
    PeerId other_peer = 0;          // The link that it dialed, or after a swap the one that we did.
    std::vector<Outgoing> waiting;  // Until it is dialed.
  };

  Address address_to_bind() const;

  const Context& context_;
  Endpoint& uplink_;
  PeerId scheduler_;
  Endpoint endpoint_;
  std::map<int, Neighbour> peers_;
  std::map<int, PeerId> heard_on_;
  std::vector<int> to_swap_;
};

}  // namespace shardwire
