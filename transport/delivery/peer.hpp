#pragma once

#include <map>
#include <set>

#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// A stream may have requests under way that cost this much: their payload both ways, and
/// `request_overhead_bytes` each. One request may always be under way, whatever it costs.
inline constexpr std::size_t stream_credit_bytes = std::size_t{4} << 20U;
inline constexpr std::size_t request_overhead_bytes = std::size_t{4} << 10U;

/// An endpoint's dealings with one other: numbering, credits and deadlines.
class Peer final : Connection::Owner {
 public:
  Peer(Endpoint& endpoint, PeerId id, std::string name);

  void dial(Broker& broker, const Address& address, Connection::Retry retry);
  void accept(std::shared_ptr<Link> link);
  void rename(std::string name) { name_ = std::move(name); }
  const std::string& name() const { return name_; }
  Link* link() const { return connection_.link(); }

  /// Returns the number of the request's ticket, or 0 if it failed at once.
  std::uint64_t request(Outgoing&& request);
  bool withdraw(std::uint64_t number);
  void revoke_loan(std::uint64_t number);
  void reply(const ReturnAddress& to, Frame&& frame);

  /// Closes the link. Open requests end with `cause`, as later ones do.
  void end(const Status& cause);

 private:
  struct Pending {
    Outgoing request;
    std::size_t cost = 0;
    Timer deadline;
    bool sent = false;
    /// False once it has ended for its sender. It still holds its credit until the peer answers.
    bool wanted = true;
  };

  struct Stream {
    // Requests get their sequence number when they are sent, so a withdrawn one leaves no gap.
    std::set<std::uint64_t> waiting;                   // Ticket numbers.
    std::map<std::uint64_t, std::uint64_t> under_way;  // Sequence number to ticket number.
    std::size_t credit_used = 0;
    std::uint64_t last_sent = 0;
    std::uint64_t last_received = 0;
  };

  void on_up() override;
  void on_frame(Frame&& frame) override;
  void on_down(const Status& cause) override;

  void send_waiting(Stream& stream);
  void receive_request(Stream& stream, Frame&& frame);
  void receive_reply(Stream& stream, Frame&& frame);
  void expire(std::uint64_t number);
  void report(Tag tag, bool sent, Status status) const;

  Endpoint& endpoint_;
  PeerId id_;
  std::string name_;
  bool accepted_ = false;
  bool was_up_ = false;
  Status ended_;
  std::map<std::uint64_t, Stream> streams_;
  std::map<std::uint64_t, Pending> pending_;
  std::uint64_t last_number_ = 0;
  Connection connection_;
};

}  // namespace shardwire
