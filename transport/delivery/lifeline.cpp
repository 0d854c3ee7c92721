#include "transport/delivery/lifeline.hpp"

#include "proto/failure.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

constexpr int beats_per_limit = 10;
constexpr int steps_per_comeback = 10;
constexpr Duration max_backoff = 100ms;
// Someone else watches such a peer, and says when it dies. This only frees its state if they don't.
constexpr Duration unwatched_reconnect_time = 1h;

}  // namespace

void Lifeline::dial(std::vector<Route> routes, Patience patience) {
  routes_ = std::move(routes);
  patience_ = patience;
  take_route_from(0);
  down_since_ = loop_.now();
  redial();
}

bool Lifeline::take_route_from(std::size_t first) {
  while (first < routes_.size() && !routes_[first].obstacle.ok()) ++first;
  if (first == routes_.size()) return false;
  route_ = first;
  return true;
}

void Lifeline::redial() {
  Handshake handshake(Handshake::Side::dialer, credentials_, loop_, was_up_);
  connection_ =
      std::make_unique<Connection>(loop_, loop_.find_broker(address().scheme)->connect(address()),
                                   std::move(handshake), static_cast<Connection::Owner&>(*this));
}

void Lifeline::adopt(std::unique_ptr<Connection> connection) {
  connection_ = std::move(connection);
  connection_->hand_to(*this);
  on_up();
}

void Lifeline::close(const Status& farewell) {
  if (link() != nullptr && !farewell.ok()) {
    Frame frame;
    *frame.header.mutable_goodbye() = to_wire(farewell);
    link()->send(frame);
  }
  connection_.reset();
  comeback_ = {};
  heartbeat_ = {};
}

void Lifeline::on_up() {
  comeback_ = {};
  backoff_ = {};
  down_since_ = never;
  silent_beats_ = 0;
  if (!std::exchange(was_up_, true)) {
    origin_ = link()->origin();
    sharing_ = link()->sharing();
    silence_limit_ = dials()
                         ? std::chrono::milliseconds(connection_->their_hello().silence_limit_ms())
                         : credentials_.silence_limit;
    if (silence_limit_ != 0s) await_beat();
  }
  owner_.on_up();
}

void Lifeline::on_frame(Frame&& frame) {
  silent_beats_ = 0;
  if (frame.header.has_goodbye()) return lose(from_wire(frame.header.goodbye()));
  if (!frame.header.has_heartbeat()) owner_.on_frame(std::move(frame));
}

void Lifeline::on_broken(const Status& cause) {
  if (link() != nullptr) owner_.on_trouble(LinkChanged::State::broken, cause);
  connection_.reset();
  if (const std::size_t tried = route_;
      dials() && !was_up_ && cause.code() != Code::refused && take_route_from(tried + 1)) {
    routes_[tried].obstacle = cause;
    down_since_ = loop_.now();
    return redial();
  }
  last_error_ = {cause.code() == Code::not_found ? Code::unreachable : cause.code(),
                 cause.message()};
  down_since_ = std::min(down_since_, loop_.now());
  if (cause.code() == Code::protocol_error || (dials() && !worth_redialing(cause))) {
    lose(last_error_);
  } else if (dials()) {
    comeback_ = loop_.at(loop_.now() + backoff_, [this] { redial(); });
    backoff_ = std::min<Duration>((2 * backoff_) + 1ms, max_backoff);
  } else {
    await_comeback(steps_per_comeback);
  }
}

// In steps, for the same reason as `beat` counts.
void Lifeline::await_comeback(int steps) {
  if (steps == 0) return lose(last_error_);
  const Duration all = silence_limit_ != 0s ? reconnect_time : unwatched_reconnect_time;
  comeback_ = loop_.at(loop_.now() + (all / steps_per_comeback),
                       [this, steps] { await_comeback(steps - 1); });
}

bool Lifeline::worth_redialing(const Status& cause) const {
  if (cause.code() == Code::refused) return false;
  if (!was_up_ && cause.code() == Code::system_error) return false;
  if (!was_up_ && patience_ == Patience::listener_may_be_late) return true;
  if (cause.code() == Code::not_found) return false;  // Its host is there, and it is not.
  return was_up_ || loop_.now() - down_since_ < handshake_time;
}

void Lifeline::await_beat() {
  heartbeat_ = loop_.at(loop_.now() + (silence_limit_ / beats_per_limit), [this] { beat(); });
}

// Silence is counted in beats, not read off the clock. So a node that was itself held up, or a
// whole job that was suspended, accuses nobody when it goes on.
void Lifeline::beat() {
  const auto silence = [this] {
    return failure(
        Code::unreachable, "it was silent for {} s",
        std::chrono::duration<double>(silence_limit_ * silent_beats_ / beats_per_limit).count());
  };
  if (++silent_beats_ == beats_per_limit / 2)
    owner_.on_trouble(LinkChanged::State::silent, silence());
  if (silent_beats_ >= beats_per_limit) {
    if (link() != nullptr) owner_.on_trouble(LinkChanged::State::ended, silence());
    close({Code::refused, "it heard nothing from this node, and took it for dead"});
    return lose(silence());
  }
  if (link() != nullptr) {
    Frame frame;
    frame.header.mutable_heartbeat();
    link()->send(frame);
  }
  await_beat();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the owner may destroy the original.
void Lifeline::lose(Status cause) {
  if (link() != nullptr) owner_.on_trouble(LinkChanged::State::ended, cause);
  close({});
  owner_.on_lost(cause, std::min(down_since_, loop_.now()));
}

}  // namespace shardwire
