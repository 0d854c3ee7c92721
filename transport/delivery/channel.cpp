#include "transport/delivery/channel.hpp"

#include <algorithm>

#include "proto/failure.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

constexpr int beats_per_limit = 10;
constexpr int reconnect_steps = 10;
constexpr Duration max_backoff = 100ms;
// Another node watches such a peer and reports its death. This timeout only frees the peer's state.
constexpr Duration unwatched_reconnect_time = 1h;
constexpr Duration min_probe_backoff = 30s;
constexpr Duration max_probe_backoff = 10min;

// Only network routes are probed, or abandoned after they have worked. A peer is either on this
// host or not, and requests that were split for shared memory suit no other link.
bool is_network(const Address& address) { return address.scheme != "shm" && !address.host.empty(); }

}  // namespace

/// Dials a route that was passed over, while the current link stays in use.
class Channel::Probe final : Connection::Owner {
 public:
  Probe(Channel& channel, std::size_t route)
      : channel_(channel), route_(route), connection_(channel.connect(route, *this)) {}

 private:
  // Switch to the new link. The listener has closed the old one, as it does when a peer redials.
  void on_up() override {
    const std::unique_ptr<Probe> self = std::move(channel_.probe_);
    channel_.route_ = route_;
    channel_.routes_[route_].failure = {};
    channel_.adopt(std::move(connection_));
  }

  void on_frame(Frame&& /*frame*/) override {}

  void on_broken(const Status& /*cause*/) override {
    const std::unique_ptr<Probe> self = std::move(channel_.probe_);
    channel_.schedule_probe();
  }

  Channel& channel_;
  std::size_t route_;
  std::unique_ptr<Connection> connection_;
};

Channel::Channel(Loop& loop, const Credentials& credentials, Owner& owner)
    : loop_(loop), credentials_(credentials), owner_(owner) {}

Channel::~Channel() = default;

void Channel::dial(std::vector<Route> routes, DialPolicy policy, std::uint64_t expected_server) {
  routes_ = std::move(routes);
  expected_server_ = expected_server;
  policy_ = policy;
  take_route_from(0);
  awaits_first_use_ = true;
  if (policy != DialPolicy::on_first_use) start_dialing();
}

void Channel::start_dialing() {
  if (!std::exchange(awaits_first_use_, false)) return;
  down_since_ = loop_.now();
  redial();
}

bool Channel::take_route_from(std::size_t first) {
  while (first < routes_.size() && !routes_[first].failure.ok()) ++first;
  if (first == routes_.size()) return false;
  route_ = first;
  return true;
}

std::unique_ptr<Connection> Channel::connect(std::size_t route, Connection::Owner& owner) {
  const Address& address = routes_[route].address;
  Credentials credentials = credentials_;
  credentials.job = decision_ != 0 ? job_ : 0;
  credentials.decision = decision_;
  credentials.expected_server = was_up_ ? 0 : expected_server_;
  Handshake handshake(Handshake::Side::dialer, credentials, loop_, was_up_);
  return std::make_unique<Connection>(loop_, loop_.find_broker(address.scheme)->connect(address),
                                      std::move(handshake), owner);
}

void Channel::redial() { connection_ = connect(route_, *this); }

// Called when dialing has failed. Returns whether another route will be tried.
bool Channel::fall_back(const Status& cause) {
  const std::size_t tried = route_;
  const bool has_worked = was_up_ && tried == last_working_route_;
  if (cause.code() == Code::refused) return false;
  if (has_worked && !(is_network(address()) && worth_redialing(cause))) return false;
  const bool starts_over = !was_up_ && redials_without_limit();
  if (starts_over && untried_routes_.empty()) untried_routes_ = routes_;
  if (take_route_from(tried + 1)) {
    routes_[tried].failure = cause;
    if (!was_up_) down_since_ = loop_.now();
    redial();
    return true;
  }
  if (starts_over && worth_redialing(cause)) {  // The last route may never work from this host.
    routes_ = untried_routes_;
    take_route_from(0);
  }
  if (!was_up_ || has_worked) return false;
  // The later routes may never work from this host, so go back to the last route that worked.
  route_ = last_working_route_;
  for (Route& route : std::span(routes_).subspan(route_)) {
    if (is_network(route.address)) route.failure = {};
  }
  reconnect_timer_ = loop_.at(loop_.now() + max_backoff, [this] { redial(); });
  return true;
}

void Channel::schedule_probe() {
  if (credentials_.is_mirror || std::ranges::none_of(skipped_routes(), is_network, &Route::address))
    return;
  probe_backoff_ = std::clamp(2 * probe_backoff_, min_probe_backoff, max_probe_backoff);
  probe_timer_ = loop_.at(loop_.now() + probe_backoff_, [this] { start_probe(); });
}

void Channel::start_probe() {
  const auto can_be_tried = [this](const Route& route) {
    Broker* broker = loop_.find_broker(route.address.scheme);
    return is_network(route.address) && broker != nullptr && broker->check().ok();
  };
  for (std::size_t left = route_; left > 0; --left) {
    const std::size_t route = probe_count_++ % route_;
    if (!can_be_tried(routes_[route])) continue;
    probe_ = std::make_unique<Probe>(*this, route);
    return;
  }
  schedule_probe();
}

void Channel::adopt(std::unique_ptr<Connection> connection) {
  connection_ = std::move(connection);
  connection_->hand_to(*this);
  on_up();
}

void Channel::close(const Status& reason) {
  if (link() != nullptr && !reason.ok()) {
    Frame frame;
    *frame.header.mutable_goodbye() = to_wire(reason);
    link()->send(frame);
  }
  awaits_first_use_ = false;
  connection_.reset();
  reconnect_timer_ = {};
  probe_.reset();
  probe_timer_ = {};
  heartbeat_ = {};
}

void Channel::on_up() {
  reconnect_timer_ = {};
  backoff_ = {};
  down_since_ = never;
  silent_beats_ = 0;
  last_working_route_ = route_;
  sharing_ = link()->sharing();
  probe_timer_ = {};
  if (!probe_) schedule_probe();
  if (!std::exchange(was_up_, true) || is_listener_durable()) {
    is_mirror_link_ = credentials_.is_mirror || connection_->peer_hello().is_mirror();
    job_ = dials() && !is_mirror_link_ ? connection_->peer_hello().job() : 0;
    has_reported_wait_ = false;
    origin_ = link()->origin();
    peer_revision_ = connection_->peer_hello().revision();
    silence_limit_ = dials()
                         ? std::chrono::milliseconds(connection_->peer_hello().silence_limit_ms())
                         : credentials_.silence_limit;
    if (silence_limit_ != 0s) schedule_beat();
  }
  owner_.on_up();
}

void Channel::on_frame(Frame&& frame) {
  silent_beats_ = 0;
  if (frame.header.has_goodbye()) return declare_lost(from_wire(frame.header.goodbye()));
  if (!frame.header.has_heartbeat()) return owner_.on_frame(std::move(frame));
  decision_ = std::max(decision_, frame.header.heartbeat().decision());
}

void Channel::on_broken(const Status& cause) {
  if (is_mirror_link_) {
    connection_.reset();
    return declare_lost(cause);
  }
  const bool was_dialing = link() == nullptr;
  if (!was_dialing) {
    owner_.on_trouble(LinkChanged::State::broken, cause);
    break_cause_ = cause;
  }
  connection_.reset();
  if (was_dialing && is_listener_durable()) return await_restart(cause);
  if (was_dialing && dials() && fall_back(cause)) return;
  last_error_ = was_dialing ? explain(cause) : cause;
  down_since_ = std::min(down_since_, loop_.now());
  if (cause.code() == Code::protocol_error || (dials() && !worth_redialing(cause))) {
    declare_lost(last_error_);
  } else if (dials()) {
    redial_later();
  } else {
    await_reconnect(reconnect_steps);
  }
}

void Channel::redial_later() {
  reconnect_timer_ = loop_.at(loop_.now() + backoff_, [this] { redial(); });
  backoff_ = std::min<Duration>((2 * backoff_) + 1ms, max_backoff);
}

// Reports a wait that has lasted a while, and then each new kind of failure.
void Channel::await_restart(const Status& cause) {
  if (cause.code() == final_refusal) return declare_lost({Code::refused, cause.message()});
  const bool is_new = std::exchange(last_error_, cause).code() != cause.code();
  if (backoff_ == max_backoff && (!std::exchange(has_reported_wait_, true) || is_new))
    owner_.on_trouble(LinkChanged::State::unreachable,
                      within("cannot resume with " + to_string(address()), cause));
  redial_later();
}

// If a link was up before, why it broke says more than why redialing failed, so report both.
Status Channel::explain(const Status& cause) const {
  const Code code = cause.code() == Code::not_found ? Code::unreachable : cause.code();
  if (!was_up_ || code == Code::refused) return {code, cause.message()};
  if (cause.code() != Code::not_found)
    return failure(code, "{}, and dialing again failed: {}", break_cause_.message(),
                   cause.message());
  return failure(code, "{}, and it no longer listens, so its process has probably ended",
                 break_cause_.message());
}

// Waits for the peer to redial. Counts steps instead of reading the clock, as `beat` does.
void Channel::await_reconnect(int steps) {
  if (steps == 0) return declare_lost(last_error_);
  const Duration all = silence_limit_ != 0s ? reconnect_time : unwatched_reconnect_time;
  reconnect_timer_ = loop_.at(loop_.now() + (all / reconnect_steps),
                              [this, steps] { await_reconnect(steps - 1); });
}

bool Channel::worth_redialing(const Status& cause) const {
  if (is_listener_durable()) return true;
  if (cause.code() == Code::refused) return false;
  if (!redials_without_limit() &&
      (cause.code() == Code::system_error || cause.code() == Code::out_of_memory))
    return false;
  if (!was_up_ && policy_ == DialPolicy::listener_may_be_late) return true;
  if (cause.code() == Code::not_found) return false;  // The host is up, but the peer is gone.
  return redials_without_limit() || loop_.now() - down_since_ < handshake_time;
}

void Channel::schedule_beat() {
  heartbeat_ = loop_.at(loop_.now() + (silence_limit_ / beats_per_limit), [this] { beat(); });
}

// Silence is counted in heartbeat intervals, not read from the clock. A node that was itself
// paused, alone or with its whole job, therefore does not declare its peers dead when it resumes.
void Channel::beat() {
  const auto silence = [this] {
    return failure(
        Code::unreachable, "it was silent for {} s",
        std::chrono::duration<double>(silence_limit_ * silent_beats_ / beats_per_limit).count());
  };
  if (++silent_beats_ == beats_per_limit / 2)
    owner_.on_trouble(LinkChanged::State::silent, silence());
  if (silent_beats_ >= beats_per_limit && is_listener_durable()) {
    if (link() != nullptr) reset(silence());  // Its name may have another address by now.
  } else if (silent_beats_ >= beats_per_limit) {
    if (link() != nullptr) owner_.on_trouble(LinkChanged::State::ended, silence());
    close({Code::refused, "it got no heartbeats from this node, and declared the node dead"});
    return declare_lost(silence());
  }
  if (link() != nullptr) {
    Frame frame;
    frame.header.mutable_heartbeat();
    link()->send(frame);
  }
  schedule_beat();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the owner may destroy the original.
void Channel::declare_lost(Status cause) {
  if (link() != nullptr) owner_.on_trouble(LinkChanged::State::ended, cause);
  close({});
  owner_.on_lost(cause, std::min(down_since_, loop_.now()));
}

}  // namespace shardwire
