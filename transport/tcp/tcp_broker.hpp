#pragma once

#include "transport/asio_loop.hpp"
#include "transport/broker.hpp"

namespace shardwire {

std::unique_ptr<Broker> make_tcp_broker(AsioLoop& loop);

}  // namespace shardwire
