#pragma once

#include <shardwire/broker/address.hpp>

#include <span>

namespace shardwire {

/// An address at which a peer may be reachable.
struct Route {
  Address address;
  Status obstacle{};  ///< Why the route does not work, once that is known.
};

/// Lists the obstacles, as in "no shm: it is not on this host; no rdma: it offers none".
inline std::string obstacles_of(std::span<const Route> routes) {
  std::string text;
  for (const Route& route : routes) {
    text += (text.empty() ? "no " : "; no ") + route.address.scheme + ": ";
    text += route.obstacle.message();
  }
  return text;
}

}  // namespace shardwire
