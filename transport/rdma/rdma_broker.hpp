#pragma once

#include <shardwire/broker/asio_loop.hpp>
#include <shardwire/broker/link.hpp>

namespace shardwire {

struct RdmaOptions {
  std::string devices;         ///< Comma-separated NAME or NAME:PORT entries. Empty for any.
  std::uint8_t traffic_class;  ///< For links that this broker dials. 0 is the host's default.
};

/// Links over InfiniBand or RoCE. An address's host is the IP address of an RDMA port. A listener
/// that is given loopback or a wildcard takes the first port that works. Nothing is loaded until
/// the broker is used.
std::unique_ptr<Broker> make_rdma_broker(AsioLoop& loop, RdmaOptions options);

/// The address to listen on for each of `devices`. Throws `Error`.
std::vector<std::string> find_rdma_hosts(const std::string& devices);

}  // namespace shardwire
