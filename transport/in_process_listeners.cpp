#include "transport/in_process_listeners.hpp"

namespace shardwire {
namespace {

constexpr std::uint16_t first_free_port = 1024;

}  // namespace

class InProcessListeners::Entry final : public Listener {
 public:
  Entry(Address address, std::shared_ptr<Broker::Accept> accept)
      : address_(std::move(address)), accept_(std::move(accept)) {}

  Address address() const override { return address_; }

 private:
  Address address_;
  std::shared_ptr<Broker::Accept> accept_;
};

class InProcessListeners::LoopBroker final : public Broker {
 public:
  LoopBroker(InProcessListeners& listeners, Loop& loop, Connect connect)
      : listeners_(listeners), loop_(loop), connect_(std::move(connect)) {}

  Result<std::unique_ptr<Listener>> listen(const Address& address, Reach /*reach*/,
                                           Accept accept) override {
    return listeners_.listen(loop_, address, std::move(accept));
  }
  std::shared_ptr<Link> connect(const Address& address) override { return connect_(address); }

 private:
  InProcessListeners& listeners_;
  Loop& loop_;
  Connect connect_;
};

std::unique_ptr<Broker> InProcessListeners::make_broker(Loop& loop, Connect connect) {
  return std::make_unique<LoopBroker>(*this, loop, std::move(connect));
}

bool InProcessListeners::is_taken(std::uint16_t port) const {
  const auto binding = bindings_.find(port);
  return binding != bindings_.end() && !binding->second.accept.expired();
}

Result<std::unique_ptr<Listener>> InProcessListeners::listen(Loop& loop, Address address,
                                                             Broker::Accept accept) {
  const std::scoped_lock lock(mutex_);
  if (address.port == 0) {
    address.port = first_free_port;
    while (is_taken(address.port)) ++address.port;
  }
  if (is_taken(address.port)) return Status(Code::system_error, "Address already in use");
  auto shared = std::make_shared<Broker::Accept>(std::move(accept));
  bindings_[address.port] = {&loop, shared};
  return {std::make_unique<Entry>(std::move(address), std::move(shared))};
}

std::optional<InProcessListeners::Binding> InProcessListeners::find(const Address& address) {
  const std::scoped_lock lock(mutex_);
  if (!is_taken(address.port)) return std::nullopt;
  return bindings_.at(address.port);
}

}  // namespace shardwire
