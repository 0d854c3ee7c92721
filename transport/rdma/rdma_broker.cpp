#include "transport/rdma/rdma_broker.hpp"

#include "proto/failure.hpp"
#include "transport/rdma/devices.hpp"
#include "transport/rdma/rdma_link.hpp"

namespace shardwire {
namespace rdma {
namespace {

constexpr Duration final_flush_time = std::chrono::milliseconds(200);

class RdmaListener final : public Listener {
 public:
  /// Throws `Error`.
  RdmaListener(BrokerState& broker, const Address& address, const std::vector<std::string>& hosts,
               Broker::Accept accept)
      : broker_(broker),
        accept_(std::move(accept)),
        connector_(broker.loop, [this](Connector::Event event) { on_event(std::move(event)); }),
        address_(connector_.listen(address, hosts)) {}

  Address address() const override { return address_; }

 private:
  void on_event(Connector::Event event) {
    std::shared_ptr<Link> link;
    try {
      if (event.request_id) link = std::make_shared<RdmaLink>(broker_, std::move(event));
    } catch (const std::exception&) {
      return;  // Destroying the request's id has rejected the connection.
    }
    if (link) accept_(std::move(link));
  }

  BrokerState& broker_;
  Broker::Accept accept_;
  Connector connector_;
  Address address_;
};

class RdmaBroker final : public Broker {
 public:
  RdmaBroker(AsioLoop& loop, RdmaOptions options)
      : broker_{loop, counters(), options.traffic_class, loop.random()},
        devices_(std::move(options.devices)) {}
  RdmaBroker(const RdmaBroker&) = delete;
  RdmaBroker& operator=(const RdmaBroker&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): a link catches what its queues throw.
  ~RdmaBroker() override {
    const Time deadline = broker_.loop.now() + final_flush_time;
    for (const auto& link : std::exchange(broker_.closing, {})) link->finish(deadline);
  }

  Status check() override {
    if (!checked_) {
      try {
        broker_.ports.emplace(devices_);
        checked_.emplace();
      } catch (const Error& error) {
        checked_ = error.status();
      }
    }
    return *checked_;
  }

  Result<std::unique_ptr<Listener>> listen(const Address& wanted, Reach reach,
                                           Accept accept) override try {
    check().value();
    if (reach == Reach::this_host) return Status(Code::refused, "other hosts could reach it");
    Address address = wanted;
    const std::vector<std::string>& hosts = broker_.ports->allowed_hosts();
    if (address.is_loopback() || address.is_wildcard() || broker_.ports->are_named()) {
      if (std::ranges::count(hosts, address.host) == 0) address.host = hosts.front();
    }
    return {std::make_unique<RdmaListener>(broker_, address, hosts, std::move(accept))};
  } catch (const Error& error) {
    return error.status();
  }

  std::shared_ptr<Link> connect(const Address& address) override {
    return std::make_shared<RdmaLink>(broker_, address, check());
  }

 private:
  BrokerState broker_;
  std::string devices_;
  std::optional<Status> checked_;
};

}  // namespace
}  // namespace rdma

std::unique_ptr<Broker> make_rdma_broker(AsioLoop& loop, RdmaOptions options) {
  return std::make_unique<rdma::RdmaBroker>(loop, std::move(options));
}

std::vector<std::string> find_rdma_hosts(const std::string& devices) {
  return rdma::Ports(devices).first_hosts();
}

}  // namespace shardwire
