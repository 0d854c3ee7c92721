#include "transport/sim/sim_link.hpp"

#include "transport/sim/simulation.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

constexpr Duration min_latency = 20us;
constexpr Duration max_extra_latency = 200us;
constexpr std::size_t max_packet_bytes = std::size_t{64} << 10U;

}  // namespace

void SimLink::dial(const Address& address) {
  const auto binding = network_.listeners_.find(address);
  if (!binding || node_->dead || network_.nodes_.at(binding->loop)->dead) {
    return sever({Code::not_found, "Connection refused"});
  }
  const auto peer = std::make_shared<SimLink>(network_, *binding->loop);
  peer_ = peer;
  peer_name_ = peer->node_->name;
  peer->peer_ = weak_from_this();
  peer->peer_name_ = node_->name;
  network_.add(shared_from_this());
  network_.add(peer);
  peer->listener_ = binding->accept;
  send_to_peer([peer](SimLink&) {
    const auto accept = peer->listener_.lock();
    peer->awaits_accept_ = false;
    accept ? (*accept)(peer) : peer->close();
  });
  peer->awaits_accept_ = true;
}

bool SimLink::connects(const std::string& from, const std::string& to) const {
  return (from.empty() || from == node_->name) && (to.empty() || to == peer_name_);
}

void SimLink::send(const Frame& frame) {
  if (!is_open()) return;
  // The message leaves 1 ns later, so that a test that steps through events can intercept it.
  outbox_.push_back(std::make_shared<SimMessage>(SimMessage{node_->name,
                                                            peer_name_,
                                                            {frame.header, frame.parts},
                                                            loop_.now(),
                                                            loop_.now() + 1ns,
                                                            false,
                                                            weak_from_this()}));
  if (network_.tap) network_.tap(outbox_.back());
  transmit_soon();
}

// A message that a test holds counts as progress. Otherwise it would be resent over a new link.
bool SimLink::has_made_progress() {
  const auto is_holding = [now = loop_.now()](const SimLink* end) {
    return end != nullptr && !end->outbox_.empty() && end->outbox_.front()->leaves > now + 1ns;
  };
  return StreamLink::has_made_progress() || is_holding(this) || is_holding(peer_.lock().get());
}

void SimLink::resume() {
  const auto self = std::exchange(stalled_, nullptr);
  transmit_soon();
  deliver_soon();
}

void SimLink::reset() {
  const Status cause(Code::unreachable, "Connection reset by peer");
  if (const auto peer = peer_.lock()) peer->sever(cause);
  sever(cause);
}

void SimLink::sever(const Status& cause) {
  if (std::exchange(severed_, true)) return;
  const auto self = shared_from_this();
  outbox_.clear();
  in_flight_.clear();
  stalled_ = nullptr;
  if (closed()) return;
  if (awaits_accept_) return close();
  Simulation& simulation = network_.simulation_;
  simulation.at(simulation.now() + simulation.jitter(max_extra_latency), [self, cause] {
    if (!self->closed()) self->loop_.post([self, cause] { self->continue_if_ok(cause); });
  });
}

void SimLink::shut_down() {
  if (severed_) return;
  for (const auto& message : outbox_) {
    if (message->leaves <= loop_.now() + 1ns) message->leaves = {};
  }
  while (encode_due()) transmit_packet();
  outbox_.clear();
  send_to_peer(
      [](SimLink& peer) { peer.continue_if_ok({Code::unreachable, "it closed the connection"}); });
}

/// Encodes the messages that are due to leave. Returns whether there are bytes to transmit.
bool SimLink::encode_due() {
  for (; !outbox_.empty() && outbox_.front()->leaves <= network_.simulation_.now();
       outbox_.pop_front()) {
    SimMessage& message = *outbox_.front();
    writer().push(message.frame);
    message.frame.parts = {};
    message.left = true;
  }
  return writer().pending_bytes() > 0;
}

void SimLink::transmit_soon() {
  Simulation& simulation = network_.simulation_;
  Time time = outbox_.empty() ? never : std::max(outbox_.front()->leaves, simulation.now());
  if (writer().pending_bytes() > 0) time = simulation.now();
  if (!is_open() || time == never || time + min_latency >= next_transmission_) return;
  time = next_transmission_ = time + simulation.jitter(min_latency);
  simulation.at(time, [self = shared_from_this(), time] {
    if (self->next_transmission_ != time) return;
    self->next_transmission_ = never;
    if (!self->is_open() || self->node_->frozen) return;
    if (self->encode_due()) self->transmit_packet();
    self->transmit_soon();
  });
}

void SimLink::transmit_packet() {
  // Half of the packets end at a random byte.
  const std::size_t most = std::min(writer().pending_bytes(), max_packet_bytes);
  const std::size_t size = std::min(most, 1 + (network_.simulation_.random() % (2 * most)));
  std::vector<std::byte> packet(size);
  writer().move_into(packet);
  send_to_peer([packet = std::move(packet)](SimLink& peer) {
    peer.continue_if_ok(peer.reader().feed(packet));
  });
}

/// Runs `arrive` on the peer's loop after a random latency, in order with earlier packets.
void SimLink::send_to_peer(std::function<void(SimLink&)> arrive) {
  Simulation& simulation = network_.simulation_;
  in_flight_.push_back(
      {simulation.now() + min_latency + simulation.jitter(max_extra_latency), std::move(arrive)});
  deliver_soon();
}

void SimLink::deliver_soon() {
  if (in_flight_.empty() || std::exchange(delivering_, true)) return;
  network_.simulation_.at(in_flight_.front().arrives, [self = shared_from_this()] {
    self->delivering_ = false;
    if (self->loses_packets_) self->in_flight_.clear();
    if (self->in_flight_.empty()) return;
    if (self->network_.separates(self->node_->name, self->peer_name_)) {
      self->stalled_ = self;
      return;
    }
    auto arrive = std::move(self->in_flight_.front().arrive);
    self->in_flight_.pop_front();
    const auto peer = self->peer_.lock();
    if (peer && peer->awaits_accept_ && peer->listener_.expired()) self->reset();
    if (peer && peer->is_open()) {
      peer->loop_.post([peer, arrive = std::move(arrive)] {
        if (peer->is_open()) arrive(*peer);
      });
    }
    self->deliver_soon();
  });
}

}  // namespace shardwire
