#include "transport/shm/shm_broker.hpp"

#include <sys/socket.h>

#include "proto/failure.hpp"
#include "transport/descriptor_watch.hpp"
#include "transport/shm/shm_link.hpp"

namespace shardwire {
namespace {

class ShmListener final : public Listener {
 public:
  ShmListener(AsioLoop& loop, BrokerCounters& counters, DescriptorWatch& descriptors,
              Address address, Descriptor socket, Broker::Accept accept)
      : loop_(loop),
        counters_(counters),
        descriptors_(descriptors),
        address_(std::move(address)),
        socket_(std::move(socket)),
        watch_(loop, socket_.get()),
        accept_(std::move(accept)) {
    await_link();
  }

  ShmListener(const ShmListener&) = delete;
  ShmListener& operator=(const ShmListener&) = delete;
  ~ShmListener() override { shutdown(socket_.get(), SHUT_RDWR); }  // Forked children may hold it.

  Address address() const override { return address_; }

 private:
  void await_link() {
    watch_.when_readable([this] {
      Descriptor link(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      const bool has_failed = !link && errno != EAGAIN;
      // Check even after a success: the link needs another descriptor to receive its rings.
      descriptors_.check_descriptors(loop_.now(), "cannot accept more shared-memory links");
      if (has_failed) {  // Out of descriptors, most likely. Trying again would spin.
        pause_ = loop_.at(loop_.now() + std::chrono::milliseconds(100), [this] { await_link(); });
        return;
      }
      await_link();
      if (link) accept(std::move(link));
    });
  }

  void accept(Descriptor socket) {
    std::shared_ptr<Link> link;
    try {
      link = std::make_shared<ShmLink>(loop_, counters_, std::move(socket));
    } catch (const std::exception&) {
      return;  // The dialer sees the socket close, and tries again.
    }
    accept_(std::move(link));
  }

  AsioLoop& loop_;
  BrokerCounters& counters_;
  DescriptorWatch& descriptors_;
  Address address_;
  Descriptor socket_;
  Watch watch_;
  Broker::Accept accept_;
  Timer pause_;
};

class ShmBroker final : public Broker, public DescriptorWatch {
 public:
  explicit ShmBroker(AsioLoop& loop) : loop_(loop) {}

  Result<std::unique_ptr<Listener>> listen(const Address& wanted, Reach /*reach*/,
                                           Accept accept) override {
    Address address = wanted;
    if (address.port == 0) address = {wanted.scheme, fmt::format("{:016x}", loop_.random()), 1};
    auto socket = SideChannel::listen(address);
    if (!socket.ok()) return with_descriptor_shortage(socket.status());
    return {std::make_unique<ShmListener>(loop_, counters(), *this, std::move(address),
                                          std::move(socket).value(), std::move(accept))};
  }

  std::shared_ptr<Link> connect(const Address& address) override {
    check_descriptors(loop_.now(), "cannot dial " + to_string(address));
    return std::make_shared<ShmLink>(loop_, counters(), address);
  }

 private:
  AsioLoop& loop_;
};

}  // namespace

std::unique_ptr<Broker> make_shm_broker(AsioLoop& loop) {
  return std::make_unique<ShmBroker>(loop);
}

}  // namespace shardwire
