#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "transport/delivery/channel.hpp"
#include "transport/delivery/fence_list.hpp"
#include "transport/delivery/mail.hpp"

namespace shardwire {

class DurableLinks;
class Endpoint;
class Peer;

/// A request to be sent.
struct Outgoing {
  Frame frame{};          ///< The header names the stream.
  std::size_t bytes = 0;  ///< The estimated payload of the request and its reply together.
  Time deadline = never;
  Continuation then{};
  /// Fills in the frame just before it is first sent, so that this work overlaps with the transfer
  /// of earlier requests.
  std::function<void(Frame&)> finish{};
};

/// Keeps open requests, which it finds by the two numbers in their tickets.
class TicketIssuer {
 public:
  virtual ~TicketIssuer() = default;
  virtual bool withdraw(std::uint64_t target, std::uint64_t number) = 0;
  virtual void revoke_loan(std::uint64_t target, std::uint64_t number) = 0;
};

/// Lets the sender of a request take it back. An empty ticket does nothing.
struct Ticket {
  /// Drops the request's continuation, unless the reply is in the mailbox already, and revokes its
  /// loan. Returns whether the peer may still execute it. A request with no payload is always sent.
  bool withdraw() const { return issuer != nullptr && issuer->withdraw(target, number); }
  /// Takes back the buffer that was lent for the reply. The request goes on.
  void revoke_loan() const {
    if (issuer != nullptr) issuer->revoke_loan(target, number);
  }

  TicketIssuer* issuer = nullptr;
  std::uint64_t target = 0;
  std::uint64_t number = 0;
};

struct PeerInfo {
  std::string name;
  std::uint64_t incarnation = 0;  ///< Known only if the peer dialed us.
  Origin origin;
  Sharing sharing = Sharing::none;
  Duration silence_limit{};    ///< Zero unless the link has heartbeats.
  std::uint32_t revision = 0;  ///< Of the protocol. Known once a link has come up.
  bool has_ended = false;      ///< All requests to it fail.
};

/// How many requests are open, not counting posts, on the streams below `end_stream`.
struct Backlog {
  std::uint64_t end_stream = UINT64_MAX;
  std::size_t waiting = 0;     ///< Ours, waiting for credit or for a link.
  std::size_t under_way = 0;   ///< Ours, waiting for their replies.
  std::size_t unanswered = 0;  ///< Our peers', waiting for our replies.
};

/// The limit on links that have not finished their handshake. One more closes the oldest.
inline constexpr std::size_t max_pending_handshakes = 512;
inline constexpr std::size_t max_accepted_peers = std::size_t{1} << 17U;

/// One node's side of the delivery layer: requests and replies to and from its peers. The requests
/// of a stream arrive exactly once and in order, and each stream has its own flow control (credit).
/// Use it only on its loop.
class Endpoint final : TicketIssuer {
 public:
  /// `recipient` gets requests and link events. All recipients must outlive the endpoint. Give an
  /// `incarnation` if the node has another endpoint, so that fencing the node covers both.
  Endpoint(Loop& loop, std::string token, const Recipient& recipient,
           std::optional<std::uint64_t> incarnation = std::nullopt);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() override;

  std::uint64_t incarnation() const { return credentials_.incarnation; }
  void set_recipient(const Recipient& recipient) { recipient_ = &recipient; }
  /// Sends the requests that arrive on one stream to another actor.
  void route(std::uint64_t stream, const Recipient& recipient) { routes_[stream] = &recipient; }
  /// Exchanges heartbeats with the peers that dial us, and reports those that fall silent as lost.
  void watch_peers(Duration silence_limit) { credentials_.silence_limit = silence_limit; }
  /// Dials a peer again if its link carries nothing for `limit` while we wait for its replies, or
  /// while `expects_requests` holds. Idle links cost no message. A zero limit turns this off.
  void redial_stalled_links(Duration limit, Condition expects_requests = nullptr);
  /// Lets mirrors in, also with `read_token` unless that is empty. A mirror is forgotten as soon
  /// as its link breaks, and the recipient gets only those of its requests that it `may_ask`.
  void admit_mirrors(std::string read_token, bool (*may_ask)(const wire::Header&));
  /// Dials as a mirror, which is no member of the job. Lost and expelled peers are then forgotten.
  void dial_as_mirror() { credentials_.is_mirror = true; }
  /// Drops the peers that connected with the old token. Returns false if the token is the same.
  bool change_token(const std::string& token);

  /// Returns the bound address. May be called for several addresses.
  Result<Address> listen(const Address& address, Broker::Reach reach);
  /// `name` is what errors call the peer. Requests may follow at once.
  PeerId connect(const Address& address, const std::string& name, Channel::DialPolicy policy);
  /// Uses the first of the routes that works. At least one must have no failure. Unless
  /// `expected_server` is 0, only an endpoint that `serve_as` gave that id admits us.
  PeerId connect(std::vector<Route> routes, const std::string& name, Channel::DialPolicy policy,
                 std::uint64_t expected_server = 0);
  void serve_as(std::uint64_t server_id) { server_id_ = server_id; }

  void rename(PeerId peer, std::string name);
  /// Empty if the peer is gone.
  PeerInfo describe(PeerId peer) const;
  /// Whether the sender of a request was lost or fenced while the request waited. The request must
  /// then have no effect.
  bool is_gone(const ReturnAddress& sender) const { return !peers_.contains(sender.peer); }
  /// Whether some peer that dialed us has no link right now, and so may soon be reported lost.
  bool awaits_reconnect() const;
  void add_to(Backlog& backlog) const;

  /// If the header says `is_post`, the request gets no reply. It must then have no continuation, no
  /// deadline, and no borrowed or shared memory.
  Ticket request(PeerId peer, Outgoing&& request);
  void post(PeerId peer, std::uint64_t stream, wire::Header header);

  /// Lets the payload of a future request that names `landing` be received straight into `buffer`,
  /// on the current link only. The top bit of `landing` must be set. Always call `stop_expecting`.
  void expect(PeerId peer, std::uint64_t landing, MutableBytes buffer);
  void stop_expecting(PeerId peer, std::uint64_t landing);

  /// Replying does nothing if the peer is gone.
  void reply(const ReturnAddress& to, Frame&& frame = {});
  void reply(const ReturnAddress& to, const Status& status);
  /// False while the stream's unacknowledged replies exceed its credit.
  bool has_room_for_reply(const ReturnAddress& to) const;
  /// Call only while there is no room. `task` runs once, when there is room or the peer is gone,
  /// and must do no more than send a message.
  void when_room_for_reply(const ReturnAddress& to, Task task);

  /// Expels a node that was declared dead, and refuses it even if it has not dialed us yet.
  void fence(std::uint64_t incarnation);
  /// Closes a peer's link for good, and fails its open requests. No `PeerLost` follows.
  void expel(PeerId peer, const Status& cause);
  /// Stops listening and closes all links. Open and later requests fail with `cause`.
  void close(const Status& cause) { close(cause, {Code::unreachable, "it has stopped"}); }
  /// With an ok `goodbye`, the peers are told nothing, as if the process had died.
  void close(const Status& cause, const Status& goodbye);

 private:
  friend class DurableLinks;
  friend class Peer;
  class PendingHandshake;

  bool withdraw(PeerId peer, std::uint64_t number) override;
  void revoke_loan(PeerId peer, std::uint64_t number) override;

  Peer* find(PeerId peer) const;
  Link* link_to(PeerId peer) const;
  PeerId add_peer(std::string name, std::optional<std::uint64_t> incarnation);
  void forget_if_unneeded(PeerId peer);
  void check_progress();
  const Recipient& recipient_of(std::uint64_t stream) const;

  Loop& loop_;
  Credentials credentials_;
  std::uint64_t server_id_ = 0;
  const Recipient* recipient_;
  std::map<std::uint64_t, const Recipient*> routes_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::map<PeerId, std::unique_ptr<Peer>> peers_;
  std::map<std::uint64_t, PeerId> accepted_;  // By incarnation.
  std::set<PeerId> mirrors_;
  bool (*mirror_may_ask_)(const wire::Header&) = nullptr;
  std::map<std::uint64_t, std::unique_ptr<PendingHandshake>> handshakes_;
  std::uint64_t last_id_ = 0;
  FenceList fenced_;
  DurableLinks* durable_ = nullptr;

  Duration stall_limit_{};
  Condition expects_requests_;
  Timer next_progress_check_;
};

}  // namespace shardwire
