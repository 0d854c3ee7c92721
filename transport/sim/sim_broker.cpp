#include "transport/sim/sim_broker.hpp"

#include "transport/stream_link.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

constexpr Duration min_latency = 20us;
constexpr Duration max_extra_latency = 200us;
constexpr std::size_t max_packet_bytes = std::size_t{64} << 10U;

class SimLink final : public StreamLink, public std::enable_shared_from_this<SimLink> {
 public:
  SimLink(Loop& loop, Simulation& simulation, Address address)
      : loop_(loop), simulation_(simulation), address_(std::move(address)) {}

  void dial() {
    const auto line = simulation_.switchboard().find(address_);
    if (!line) {
      loop_.post([self = shared_from_this()] {
        self->survive({Code::unreachable, "Connection refused"});
      });
      return;
    }
    auto peer = std::make_shared<SimLink>(*line->loop, simulation_, address_);
    peer_ = peer;
    peer->peer_ = weak_from_this();
    simulation_.at(arrival_time(), [peer, listener = line->accept] {
      if (listener.expired()) return peer->close();
      peer->loop_.post([peer, listener] {
        const auto accept = listener.lock();
        accept ? (*accept)(peer) : peer->close();
      });
    });
  }

  void send(const Frame& frame) override {
    if (closed()) return;
    const bool idle = writer().pending_bytes() == 0;
    writer().push(frame);
    if (idle) transmit_soon();
  }

  std::string remote_host() const override { return address_.host; }

 private:
  void open() override {}

  void shut() override {
    while (writer().pending_bytes() > 0) transmit_packet();
    carry([](SimLink& peer) { peer.survive({Code::unreachable, "it closed the connection"}); });
  }

  void transmit_soon() {
    simulation_.at(simulation_.now() + simulation_.jitter(min_latency),
                   [self = shared_from_this()] {
                     if (self->closed()) return;
                     self->transmit_packet();
                     if (self->writer().pending_bytes() > 0) self->transmit_soon();
                   });
  }

  void transmit_packet() {
    // Half of the packets end at a random byte.
    const std::size_t most = std::min(writer().pending_bytes(), max_packet_bytes);
    const std::size_t size = std::min(most, 1 + (simulation_.random() % (2 * most)));
    std::vector<std::byte> packet;
    while (packet.size() < size) {
      iovec next{};
      writer().peek({&next, 1});
      const std::size_t count = std::min(next.iov_len, size - packet.size());
      const auto* bytes = static_cast<const std::byte*>(next.iov_base);
      packet.insert(packet.end(), bytes, bytes + count);
      writer().consume(count);
    }
    carry(
        [packet = std::move(packet)](SimLink& peer) { peer.survive(peer.reader().feed(packet)); });
  }

  /// Runs `arrive` on the peer's loop, after all that was carried before.
  void carry(std::function<void(SimLink&)> arrive) {
    simulation_.at(arrival_time(), [weak = peer_, arrive = std::move(arrive)]() mutable {
      const auto peer = weak.lock();
      if (!peer || peer->closed()) return;
      peer->loop_.post([peer, arrive = std::move(arrive)] {
        if (!peer->closed()) arrive(*peer);
      });
    });
  }

  Time arrival_time() {
    const Time time = simulation_.now() + min_latency + simulation_.jitter(max_extra_latency);
    return last_arrival_ = std::max(last_arrival_, time);
  }

  Loop& loop_;
  Simulation& simulation_;
  Address address_;
  std::weak_ptr<SimLink> peer_;
  Time last_arrival_;
};

class SimBroker final : public Broker {
 public:
  SimBroker(Loop& loop, Simulation& simulation) : loop_(loop), simulation_(simulation) {}

  Result<std::unique_ptr<Listener>> listen(const Address& address, Reach /*reach*/,
                                           Accept accept) override {
    return simulation_.switchboard().listen(loop_, address, std::move(accept));
  }

  std::shared_ptr<Link> connect(const Address& address) override {
    auto link = std::make_shared<SimLink>(loop_, simulation_, address);
    link->dial();
    return link;
  }

 private:
  Loop& loop_;
  Simulation& simulation_;
};

}  // namespace

std::unique_ptr<Broker> make_sim_broker(Loop& loop, Simulation& simulation) {
  return std::make_unique<SimBroker>(loop, simulation);
}

}  // namespace shardwire
