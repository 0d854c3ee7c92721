#include "transport/rdma/rdma_broker.hpp"

#include "proto/failure.hpp"
#include "transport/rdma/devices.hpp"
#include "transport/rdma/rdma_link.hpp"

namespace shardwire {
namespace rdma {
namespace {

constexpr Duration farewell_time = std::chrono::milliseconds(200);

class RdmaListener final : public Listener {
 public:
  /// Throws `Error`.
  RdmaListener(Commons& commons, const Address& address, const std::vector<std::string>& hosts,
               Broker::Accept accept)
      : commons_(commons),
        accept_(std::move(accept)),
        connector_(commons.loop, [this](Connector::Event it) { on_event(std::move(it)); }),
        address_(connector_.listen(address, hosts)) {}

  Address address() const override { return address_; }

 private:
  void on_event(Connector::Event event) {
    std::shared_ptr<Link> link;
    try {
      if (event.asker) link = std::make_shared<RdmaLink>(commons_, std::move(event));
    } catch (const std::exception&) {
      return;  // Destroying the asker's id has rejected it.
    }
    if (link) accept_(std::move(link));
  }

  Commons& commons_;
  Broker::Accept accept_;
  Connector connector_;
  Address address_;
};

class RdmaBroker final : public Broker {
 public:
  RdmaBroker(AsioLoop& loop, RdmaOptions options)
      : commons_{loop, counters(), options.traffic_class, loop.random()},
        devices_(std::move(options.devices)) {}
  RdmaBroker(const RdmaBroker&) = delete;
  RdmaBroker& operator=(const RdmaBroker&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): a link catches what its queues throw.
  ~RdmaBroker() override {
    const Time deadline = commons_.loop.now() + farewell_time;
    for (const auto& link : std::exchange(commons_.closing, {})) link->finish(deadline);
  }

  Status check() override {
    if (!checked_) {
      try {
        commons_.ports.emplace(devices_);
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
    const std::vector<std::string>& hosts = commons_.ports->allowed_hosts();
    if (address.is_loopback() || address.is_wildcard() || commons_.ports->are_named()) {
      if (std::ranges::count(hosts, address.host) == 0) address.host = hosts.front();
    }
    return {std::make_unique<RdmaListener>(commons_, address, hosts, std::move(accept))};
  } catch (const Error& error) {
    return error.status();
  }

  std::shared_ptr<Link> connect(const Address& address) override {
    return std::make_shared<RdmaLink>(commons_, address, check());
  }

 private:
  Commons commons_;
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
