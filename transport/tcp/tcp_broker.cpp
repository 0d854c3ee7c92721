#include "transport/tcp/tcp_broker.hpp"

#include <boost/asio/ip/v6_only.hpp>
#include <fcntl.h>

#include "transport/descriptor_watch.hpp"
#include "transport/tcp/tls_link.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

/// `end` is an accepted socket, or the address to dial.
std::shared_ptr<Link> make_tcp_link(AsioLoop& loop, BrokerCounters& counters,
                                    const std::shared_ptr<const TlsKeys>& keys, auto end) {
  if (keys) return std::make_shared<TlsLink>(loop, counters, std::move(end), keys);
  return std::make_shared<TcpLink>(loop, counters, std::move(end));
}

class TcpListener final : public Listener {
 public:
  /// Throws boost::system::system_error.
  TcpListener(AsioLoop& loop, BrokerCounters& counters, DescriptorWatch& descriptors,
              std::shared_ptr<const TlsKeys> keys, const Tcp::endpoint& endpoint,
              Broker::Accept accept)
      : loop_(loop),
        counters_(counters),
        descriptors_(descriptors),
        keys_(std::move(keys)),
        acceptor_(loop.io(), endpoint.protocol()),
        accept_(std::move(accept)) {
    fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    acceptor_.set_option(Tcp::acceptor::reuse_address(true));
    if (endpoint.address().is_v6()) acceptor_.set_option(boost::asio::ip::v6_only(false));
    acceptor_.bind(endpoint);
    acceptor_.listen();
    address_ = {"tcp", endpoint.address().to_string(), acceptor_.local_endpoint().port()};
    await_link();
  }

  // Closing is not enough, because a forked child may hold the socket open.
  ~TcpListener() override { shutdown(acceptor_.native_handle(), SHUT_RDWR); }

  Address address() const override { return address_; }

 private:
  void await_link() {
    acceptor_.async_accept([this, alive = std::weak_ptr(alive_)](auto error, Tcp::socket socket) {
      if (alive.expired()) return;
      if (error) {  // Out of descriptors, most likely. Trying again at once would spin.
        descriptors_.check_descriptors(loop_.now(),
                                       "cannot accept more links at " + to_string(address_));
        pause_ = loop_.at(loop_.now() + 100ms, [this] { await_link(); });
        return;
      }
      await_link();
      accept_(make_tcp_link(loop_, counters_, keys_, std::move(socket)));
    });
  }

  AsioLoop& loop_;
  BrokerCounters& counters_;
  DescriptorWatch& descriptors_;
  std::shared_ptr<const TlsKeys> keys_;
  Tcp::acceptor acceptor_;
  Broker::Accept accept_;
  Address address_;
  Timer pause_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

class TcpBroker final : public Broker, public DescriptorWatch {
 public:
  TcpBroker(AsioLoop& loop, std::shared_ptr<const TlsKeys> keys)
      : loop_(loop), keys_(std::move(keys)) {}

  Result<std::unique_ptr<Listener>> listen(const Address& address, Reach reach,
                                           Accept accept) override try {
    const auto endpoints =
        Tcp::resolver(loop_.io())
            .resolve(address.host, std::to_string(address.port), Tcp::resolver::numeric_service);
    const Tcp::endpoint endpoint = endpoints.begin()->endpoint();
    if (reach == Reach::this_host && !endpoint.address().is_loopback()) {
      return Status(Code::refused, "other hosts could reach it");
    }
    return {std::make_unique<TcpListener>(loop_, counters(), *this, keys_, endpoint,
                                          std::move(accept))};
  } catch (const boost::system::system_error& error) {
    return with_descriptor_shortage({Code::system_error, error.code().message()});
  }

  std::shared_ptr<Link> connect(const Address& address) override {
    check_descriptors(loop_.now(), "cannot dial " + to_string(address));
    return make_tcp_link(loop_, counters(), keys_, address);
  }

 private:
  AsioLoop& loop_;
  std::shared_ptr<const TlsKeys> keys_;
};

}  // namespace

std::shared_ptr<const TlsKeys> make_tls_keys(const std::vector<std::string>& tokens) {
  return std::make_shared<const TlsKeys>(tokens);
}

std::unique_ptr<Broker> make_tcp_broker(AsioLoop& loop, std::shared_ptr<const TlsKeys> keys) {
  return std::make_unique<TcpBroker>(loop, std::move(keys));
}

}  // namespace shardwire
