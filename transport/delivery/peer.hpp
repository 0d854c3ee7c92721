#pragma once

#include "transport/delivery/endpoint.hpp"
#include "transport/delivery/stream.hpp"

namespace shardwire {

inline constexpr int checks_per_stall_limit = 10;

/// An endpoint's state for one incarnation of another node, kept across reconnects: sequence
/// numbers, credit, deadlines and the requests to resend.
class Peer final : Channel::Owner {
 public:
  /// `incarnation` is given for a peer that dialed us.
  Peer(Endpoint& endpoint, PeerId id, std::string name, std::optional<std::uint64_t> incarnation);

  Channel& channel() { return channel_; }
  const std::string& name() const { return name_; }
  void rename(std::string name) { name_ = std::move(name); }
  std::optional<std::uint64_t> incarnation() const { return incarnation_; }

  bool has_ended() const { return !ended_.ok(); }

  /// Returns the number of the request's ticket, or 0 if it failed at once.
  std::uint64_t request(Outgoing&& request);
  bool withdraw(std::uint64_t number);
  void revoke_loan(std::uint64_t number);
  void reply(const ReturnAddress& to, Frame&& frame);

  bool has_room_for_reply(std::uint64_t stream) const;
  void when_room_for_reply(std::uint64_t stream, Task task) {
    receiving_.at(stream).when_room_for_replies(std::move(task));
  }

  void add_to(Backlog& backlog) const;

  /// Call `checks_per_stall_limit` times in each `limit`. Dials again if the link is stalled.
  void check_progress(Duration limit, bool expects_requests);

  /// Open and later requests fail with `cause`. If `goodbye` is a failure, the peer is sent it.
  void end(const Status& cause, const Status& goodbye);

 private:
  friend class DurableLinks;

  /// A request holds its credit until the peer answers, even if it was withdrawn or has timed out.
  struct Pending {
    explicit Pending(Outgoing&& outgoing)
        : request(std::move(outgoing)), cost(request.bytes + request_overhead_bytes) {}

    Outgoing request;
    std::size_t cost;
    Timer deadline;
    bool sent = false;
  };

  void on_up() override;
  void on_trouble(LinkChanged::State state, const Status& cause) override;
  void on_frame(Frame&& frame) override;
  void on_lost(const Status& cause, Time since) override;

  /// Whether it has dialed us as a mirror. The recipient then hears nothing of its link.
  bool is_mirror() const { return channel_.is_mirror_link() && !channel_.dials(); }
  SendingEnd& sending_end(std::uint64_t stream);
  void forget_idle_streams();
  void forget(const wire::IdleStreams& idle);
  void send_own_request(SendingEnd& stream, wire::Header header);
  bool awaits_answers() const;
  void note_reachable(const Status& cause);

  bool try_send(SendingEnd& stream, std::uint64_t number, Pending& pending);
  void send_waiting(SendingEnd& stream);
  void skip_earlier_sequences();
  void send(const Frame& frame);
  void note_change(std::uint64_t stream) const;
  void transmit(std::uint64_t number, Pending& pending);
  void receive_request(Frame&& frame);
  void receive_reply(Frame&& frame);
  void count_post(const Frame& post);
  void acknowledge_posts();
  void release_posts(SendingEnd& stream, std::uint64_t through);
  void expire(std::uint64_t number);

  Endpoint& endpoint_;
  PeerId id_;
  std::string name_;
  std::optional<std::uint64_t> incarnation_;
  Status ended_;
  std::optional<std::size_t> chosen_route_;
  std::optional<std::uint64_t> stream_to_acknowledge_;
  std::map<std::uint64_t, SendingEnd> sending_;
  std::map<std::uint64_t, ReceivingEnd> receiving_;
  std::size_t streams_before_sweep_ = 0;
  std::uint64_t highest_forgotten_sequence_ = 0;
  RecycledMap<std::uint64_t, Pending> pending_;
  std::uint64_t last_number_ = 0;

  // For `check_progress`.
  bool has_heard_ = false;
  bool has_unconfirmed_frames_ = false;
  bool is_unreachable_ = false;
  int silent_checks_ = 0;
  int stalls_in_a_row_ = 0;

  // For `DurableLinks`.
  bool is_restored_ = false;
  std::uint64_t links_ = 0;  // How many have come up.
  std::uint64_t decision_ = 0;

  Channel channel_;
};

}  // namespace shardwire
