#pragma once

#include <vector>

#include "transport/delivery/connection.hpp"
#include "transport/delivery/mail.hpp"

namespace shardwire {

/// How long a peer that sends heartbeats has to reconnect after its link broke. A live peer needs a
/// round trip or two, and a killed peer must be reported within a second.
inline constexpr Duration reconnect_time = std::chrono::milliseconds(750);

/// Keeps a link to one peer up, and decides when the peer is lost. The end that dialed first dials
/// again whenever the link breaks. If the listener watches its peers, both ends send heartbeats.
///
/// The channel uses the first route that works. Because a network can fail and recover, it may fall
/// back to a later route at any time, and it periodically probes the earlier routes.
///
/// A listener that has a state folder may restart, so its dialers never give it up by themselves.
class Channel final : Connection::Owner {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    /// Called each time a link completes its handshake.
    virtual void on_up() = 0;
    /// A link that was up has broken or ended, or the peer has been silent for half of the limit.
    virtual void on_trouble(LinkChanged::State state, const Status& cause) = 0;
    /// These two may destroy the channel. After `on_lost` the channel makes no more calls.
    virtual void on_frame(Frame&& frame) = 0;
    virtual void on_lost(const Status& cause, Time since) = 0;
  };

  enum class DialPolicy : std::uint8_t {
    listener_is_up,  ///< Gives up if the first link does not come up within `handshake_time`.
    listener_may_be_late,
    /// Waits for `start_dialing`, and then treats silence as it would on a link that has been up.
    on_first_use,
  };

  Channel(Loop& loop, const Credentials& credentials, Owner& owner);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() override;

  /// Dials `routes` in order. At least one must have no failure, and the loop needs their brokers.
  void dial(std::vector<Route> routes, DialPolicy policy, std::uint64_t expected_server = 0);
  /// Does nothing unless the channel still waits for its first use.
  void start_dialing();
  /// Replaces the current connection with `connection`, which has completed its handshake.
  void adopt(std::unique_ptr<Connection> connection);
  /// Gives up the current link, as if it had broken.
  void reset(const Status& cause) { on_broken(cause); }
  /// Closes the link for good. If `reason` is a failure and a link is up, sends it as a goodbye.
  void close(const Status& reason);

  /// Null while no link is up.
  Link* link() const { return connection_ ? connection_->link() : nullptr; }
  bool was_up() const { return was_up_; }
  bool redials_without_limit() const { return was_up_ || policy_ == DialPolicy::on_first_use; }
  /// Dialing end only: the address of the route in use, and the routes before that one.
  const Address& address() const { return routes_[route_].address; }
  std::span<const Route> skipped_routes() const { return std::span(routes_).first(route_); }
  /// Whether either end is a mirror, once a link has come up. Such a channel never reconnects.
  bool is_mirror_link() const { return is_mirror_link_; }
  bool dials() const { return !routes_.empty(); }
  const Origin& origin() const { return origin_; }
  Sharing sharing() const { return sharing_; }
  const Status& last_error() const { return last_error_; }
  /// Zero unless the two ends exchange heartbeats.
  Duration silence_limit() const { return silence_limit_; }
  std::uint32_t peer_revision() const { return peer_revision_; }
  /// For a peer that an earlier process knew.
  void expect_revision(std::uint32_t revision) { peer_revision_ = revision; }

 private:
  class Probe;

  void on_up() override;
  void on_frame(Frame&& frame) override;
  void on_broken(const Status& cause) override;

  bool take_route_from(std::size_t first);
  std::unique_ptr<Connection> connect(std::size_t route, Connection::Owner& owner);
  void redial();
  bool fall_back(const Status& cause);
  Status explain(const Status& cause) const;
  void schedule_probe();
  void start_probe();
  bool is_listener_durable() const { return job_ != 0; }
  void redial_later();
  void await_restart(const Status& cause);
  bool worth_redialing(const Status& cause) const;
  void await_reconnect(int steps);
  void schedule_beat();
  void beat();
  void declare_lost(Status cause);

  Loop& loop_;
  const Credentials& credentials_;
  Owner& owner_;
  std::vector<Route> routes_;
  std::size_t route_ = 0;
  std::size_t last_working_route_ = 0;
  DialPolicy policy_ = DialPolicy::listener_is_up;
  bool awaits_first_use_ = false;
  std::uint64_t expected_server_ = 0;
  std::vector<Route> untried_routes_;  // `routes_` as they were before the first dial failed.

  std::unique_ptr<Connection> connection_;
  bool was_up_ = false;
  bool is_mirror_link_ = false;
  Origin origin_;
  Sharing sharing_ = Sharing::none;
  std::uint32_t peer_revision_ = 0;
  std::uint64_t job_ = 0;       // A durable listener's.
  std::uint64_t decision_ = 0;  // Its newest that we have heard of.
  bool has_reported_wait_ = false;
  Status break_cause_;  // Why the last link that was up broke.
  Status last_error_{Code::unreachable, "no answer"};
  Time down_since_ = never;
  Duration backoff_{};
  Timer reconnect_timer_;  // When to redial, or to stop waiting for the peer to redial.

  std::unique_ptr<Probe> probe_;
  std::size_t probe_count_ = 0;  // Probes take the earlier routes in turn.
  Duration probe_backoff_{};
  Timer probe_timer_;

  Duration silence_limit_{};
  int silent_beats_ = 0;
  Timer heartbeat_;
};

}  // namespace shardwire
