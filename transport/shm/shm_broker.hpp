#pragma once

#include <shardwire/broker/asio_loop.hpp>
#include <shardwire/broker/link.hpp>

namespace shardwire {

/// Links between processes of one host. An address's host is any name. A listener that asks for
/// port 0 gets a name that no other host has.
std::unique_ptr<Broker> make_shm_broker(AsioLoop& loop);

}  // namespace shardwire
