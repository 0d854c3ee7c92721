#pragma once

#include <shardwire/broker/asio_loop.hpp>
#include <shardwire/broker/link.hpp>

namespace shardwire {

std::unique_ptr<Broker> make_tcp_broker(AsioLoop& loop);

}  // namespace shardwire
