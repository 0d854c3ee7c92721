#pragma once

#include <shardwire/broker/asio_loop.hpp>
#include <shardwire/broker/link.hpp>

namespace shardwire {

/// Links over InfiniBand or RoCE. An address's host is the IP address of an RDMA port. A listener
/// that is given loopback or a wildcard takes the first port that works.
///
/// `device` is empty, or NAME or NAME:PORT to use that alone. Nothing is loaded until it is used.
std::unique_ptr<Broker> make_rdma_broker(AsioLoop& loop, std::string device);

}  // namespace shardwire
