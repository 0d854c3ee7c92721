#pragma once

#include <map>
#include <memory>
#include <string>

#include "transport/delivery/connection.hpp"
#include "transport/delivery/mail.hpp"

namespace shardwire {

class Peer;

/// A request on its way out.
struct Outgoing {
  Frame frame{};                ///< The header names the stream.
  std::size_t reply_bytes = 0;  ///< About how much payload will come back.
  Time deadline = never;
  Tag tag{};
};

/// Names a request to its sender's endpoint.
struct Ticket {
  PeerId peer = 0;
  std::uint64_t number = 0;
};

/// The delivery layer, as one node sees it: requests and replies to and from its peers. Requests
/// of one stream arrive in order, and wait for that stream's credit alone. Used only on its loop.
class Endpoint {
 public:
  /// Recipients must outlive the endpoint.
  Endpoint(Loop& loop, std::string token, const Recipient& recipient);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  /// Gives one stream's requests to another actor.
  void route(std::uint64_t stream, const Recipient& recipient) { routes_[stream] = &recipient; }

  /// Returns the address that it got.
  Result<Address> listen(const Address& address, Broker::Reach reach);

  /// `name` is what errors call the peer. Requests may follow at once.
  PeerId connect(const Address& address, const std::string& name, Connection::Retry retry);
  void rename(PeerId peer, std::string name);
  /// These are empty if the peer is gone.
  std::string name_of(PeerId peer) const;
  std::string remote_host(PeerId peer) const;

  Ticket request(PeerId peer, Outgoing&& request);

  /// No reply will be delivered, unless it is in the mailbox already, and the request's loan is
  /// revoked. Returns whether the request was sent.
  bool withdraw(Ticket ticket);

  /// Lets the request go on without its loan.
  void revoke_loan(Ticket ticket);

  /// These do nothing if the peer is gone.
  void reply(const ReturnAddress& to, Frame&& frame = {});
  void reply(const ReturnAddress& to, const Status& status);

  /// Stops listening and drops all links. Open requests end with `cause`, as later ones do.
  void close(const Status& cause);

 private:
  friend class Peer;

  Peer* find(PeerId peer) const;
  Peer& add_peer(std::string name);
  const Recipient& recipient_of(std::uint64_t stream) const;

  Loop& loop_;
  Credentials credentials_;
  const Recipient& recipient_;
  std::map<std::uint64_t, const Recipient*> routes_;
  std::unique_ptr<Listener> listener_;
  std::map<PeerId, std::unique_ptr<Peer>> peers_;
  PeerId last_peer_ = 0;
};

}  // namespace shardwire
