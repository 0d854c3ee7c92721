#pragma once

#include <shardwire/settings.hpp>

#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Listens beyond loopback only if the settings allow it. Returns the address that it got.
/// Throws `Error`.
inline Address listen(Endpoint& endpoint, const Address& address, const Settings& settings) {
  const bool open = !settings.token->empty() || *settings.insecure;
  auto bound = endpoint.listen(address, open ? Broker::Reach::any_host : Broker::Reach::this_host);
  if (bound.status().code() == Code::refused) {
    throw Error({Code::invalid_argument,
                 bound.status().message() + ", so set SHARDWIRE_TOKEN or pass --insecure"});
  }
  return std::move(bound).value();
}

}  // namespace shardwire
