#pragma once

#include <shardwire/broker/address.hpp>

#include <span>

namespace shardwire {

/// An address at which a peer may be reachable.
struct Route {
  Address address;
  Status failure{};  ///< Why the route does not work, once that is known.
};

/// Lists the failures, as in "no shm: it is not on this host; no rdma: it offers none".
inline std::string describe_failures(std::span<const Route> routes) {
  std::string text;
  for (const Route& route : routes) {
    text += (text.empty() ? "no " : "; no ") + route.address.scheme + ": ";
    text += route.failure.message();
  }
  return text;
}

}  // namespace shardwire
