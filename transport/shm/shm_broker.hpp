#pragma once

#include <shardwire/broker/asio_loop.hpp>
#include <shardwire/broker/link.hpp>

namespace shardwire {

/// Links between processes of one host. The host in an address is an arbitrary name. A listener
/// that asks for port 0 gets a random name, so that no listener on another host has the same.
std::unique_ptr<Broker> make_shm_broker(AsioLoop& loop);

}  // namespace shardwire
