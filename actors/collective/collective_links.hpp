#pragma once

#include "actors/actor/fan_out.hpp"
#include "actors/collective/peer_connections.hpp"
#include "storage/kernels/copy_strategy.hpp"

namespace shardwire {

/// Chooses the link on which a collective's pieces go to each worker.
///
/// Two workers that have dialed each other have two links. Over TCP both use only the one that the
/// lower rank dialed, so that TCP's acknowledgements travel with the data.
class CollectiveLinks {
 public:
  using OnUnreachable = std::function<void(int rank, const Status& cause)>;

  CollectiveLinks(const Context& context, PeerConnections& peers, OnUnreachable on_unreachable)
      : context_(context), peers_(peers), on_unreachable_(std::move(on_unreachable)) {}

  Endpoint& endpoint() { return peers_.endpoint(); }

  /// The request waits, in order, until that worker has been found and dialed.
  void send(int rank, Outgoing&& request);
  void acknowledge(const Request& request) {
    if (!request.frame.header.is_post()) endpoint().reply(request.from);
  }
  /// Adds a ping on each link to that worker. Its reply shows that all earlier posts have arrived.
  void flush(int rank, FanOut& pings);

  /// Null unless that worker reads our shared memory in place.
  CopyStrategy* copy_strategy_to(int rank);
  /// The link on which its pieces last arrived. 0 if none did, or if they are in shared memory.
  PeerId link_from(int rank) const;
  std::optional<int> rank_of(PeerId peer) const;

  /// Call when a link that we dialed has come up.
  void on_link_up(PeerId peer);
  /// Call for each piece that arrives. If `is_lower_rank`, the next `swap_links` adopts its link.
  void on_heard(int rank, PeerId peer, bool is_lower_rank);
  /// Call only between collectives, because the pieces of one must stay in order.
  void swap_links();
  /// Fails what waits to be sent to that worker. A later `send` looks for its replacement.
  void drop(int rank, const Status& cause);

 private:
  struct Links {
    PeerId peer = 0;        // The link that we send on.
    PeerId other_peer = 0;  // The link that it dialed or, after a swap, the one that we did.
    PeerId accepted = 0;    // Whichever of the two it dialed.
    std::optional<CopyStrategy> copy_strategy;
    std::vector<Outgoing> waiting;  // Until `peer` is known.
  };

  void on_found(int rank, const Reply& reply);

  const Context& context_;
  PeerConnections& peers_;
  OnUnreachable on_unreachable_;
  std::map<int, Links> links_;
  std::map<int, PeerId> heard_on_;
  std::vector<int> to_swap_;
};

}  // namespace shardwire
