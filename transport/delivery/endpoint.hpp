#pragma once

#include <map>
#include <memory>
#include <string>

#include "transport/delivery/channel.hpp"
#include "transport/delivery/fence_list.hpp"
#include "transport/delivery/mail.hpp"

namespace shardwire {

class Peer;

/// A request on its way out.
struct Outgoing {
  Frame frame{};          ///< The header names the stream.
  std::size_t bytes = 0;  ///< About how much payload it moves, both ways.
  Time deadline = never;
  Tag tag{};
  /// Runs once, when credit lets the request leave, so its work overlaps with earlier ones' travel.
  std::function<void(Frame&)> finish{};
};

/// Names a request to its sender's endpoint.
struct Ticket {
  PeerId peer = 0;
  std::uint64_t number = 0;
};

struct PeerInfo {
  std::string name;
  std::uint64_t incarnation = 0;  ///< Of a peer that dialed this one.
  Origin origin;
  Sharing sharing = Sharing::none;
  Duration silence_limit{};  ///< Zero unless it exchanges heartbeats.
};

/// How many requests an endpoint has open.
struct Backlog {
  std::size_t waiting = 0;     ///< Its own, for credit or for a link.
  std::size_t under_way = 0;   ///< Its own, for their replies.
  std::size_t unanswered = 0;  ///< Its peers'.
};

/// Links that have not finished their handshake. One more pushes out the oldest.
inline constexpr std::size_t max_strangers = 512;
inline constexpr std::size_t max_accepted_peers = std::size_t{1} << 17U;

/// The delivery layer, as one node sees it: requests and replies to and from its peers. Requests
/// of one stream arrive once and in order, and wait for that stream's credit alone. Used only on
/// its loop.
class Endpoint {
 public:
  /// Recipients must outlive the endpoint.
  Endpoint(Loop& loop, std::string token, const Recipient& recipient);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  /// Gives one stream's requests and replies to another actor.
  void route(std::uint64_t stream, const Recipient& recipient) { routes_[stream] = &recipient; }

  /// Exchanges heartbeats with the peers that dial this one, and loses those that fall silent.
  void watch_peers(Duration silence_limit) { credentials_.silence_limit = silence_limit; }

  /// Dials a peer again if its link carries nothing for `limit` while we wait for its replies, or
  /// while `expects_requests` holds. Idle links cost no message. A zero limit turns this off.
  void redial_stalled_links(Duration limit, Condition expects_requests = nullptr);

  /// Drops the peers that came in with the old token. Returns false if the token is the same.
  bool change_token(const std::string& token);

  /// Returns the address that it got. It may listen on several.
  Result<Address> listen(const Address& address, Broker::Reach reach);

  /// `name` is what errors call the peer. Requests may follow at once.
  PeerId connect(const Address& address, const std::string& name, Channel::Patience patience);
  /// Over the first of the routes that works. One must have no obstacle.
  PeerId connect(std::vector<Route> routes, const std::string& name, Channel::Patience patience);
  void rename(PeerId peer, std::string name);
  /// Empty if the peer is gone.
  PeerInfo describe(PeerId peer) const;
  /// Whether the sender of a request was lost or fenced while the request waited. The request must
  /// then have no effect.
  bool is_gone(const ReturnAddress& sender) const { return !peers_.contains(sender.peer); }
  /// Whether a peer that dialed this one has no link just now, and so may soon be lost.
  bool awaits_comeback() const;
  Backlog backlog() const;

  /// If the header says `is_post`, it brings no `Reply`, and must have no deadline and no memory
  /// that is borrowed or shared.
  Ticket request(PeerId peer, Outgoing&& request);

  /// No reply will be delivered, unless it is in the mailbox already, and the request's loan is
  /// revoked. Returns whether the request may arrive, as one with no payload always does.
  bool withdraw(Ticket ticket);

  /// Lets the request go on without its loan.
  void revoke_loan(Ticket ticket);

  /// Has a request that names `landing` land in `buffer`, if it is yet to come over the present
  /// link. The name's top bit must be set. Always end it with `stop_expecting`.
  void expect(PeerId peer, std::uint64_t landing, MutableBytes buffer);
  void stop_expecting(PeerId peer, std::uint64_t landing);

  /// These do nothing if the peer is gone.
  void reply(const ReturnAddress& to, Frame&& frame = {});
  void reply(const ReturnAddress& to, const Status& status);

  /// False while the replies on that stream that have yet to arrive exceed its credit.
  bool has_room_for_reply(const ReturnAddress& to) const;
  /// Call only while there is none. `task` runs once, when there is or the peer is gone, and must
  /// do no more than send a message.
  void when_room_for_reply(const ReturnAddress& to, Task task);

  /// Expels a node that was declared dead, and refuses it even if it has yet to dial this one.
  void fence(std::uint64_t incarnation);

  /// Ends all dealings with a peer, and refuses it if it comes back. Brings no `PeerLost`.
  void expel(PeerId peer, const Status& cause);

  /// Stops listening and drops all links. Open requests end with `cause`, as later ones do.
  void close(const Status& cause);

 private:
  friend class Peer;
  class Stranger;

  Peer* find(PeerId peer) const;
  Link* link_to(PeerId peer) const;
  PeerId add_peer(std::string name, std::optional<std::uint64_t> incarnation);
  void forget_if_accepted(PeerId peer);
  void check_progress();
  const Recipient& recipient_of(std::uint64_t stream) const;

  Loop& loop_;
  Credentials credentials_;
  const Recipient& recipient_;
  std::map<std::uint64_t, const Recipient*> routes_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::map<PeerId, std::unique_ptr<Peer>> peers_;
  std::map<std::uint64_t, PeerId> accepted_;  // By incarnation.
  std::map<std::uint64_t, std::unique_ptr<Stranger>> strangers_;
  std::uint64_t last_id_ = 0;
  FenceList fenced_;

  Duration stall_limit_{};
  Condition expects_requests_;
  Timer next_progress_check_;
};

}  // namespace shardwire
