#pragma once

#include <shardwire/broker/asio_loop.hpp>
#include <shardwire/broker/link.hpp>

namespace shardwire {

class TlsKeys;

/// Links are dialed with the first token, and accepted with any. Throws `Error`.
std::shared_ptr<const TlsKeys> make_tls_keys(const std::vector<std::string>& tokens);

/// With `keys`, all its links are encrypted.
std::unique_ptr<Broker> make_tcp_broker(AsioLoop& loop,
                                        std::shared_ptr<const TlsKeys> keys = nullptr);

}  // namespace shardwire
