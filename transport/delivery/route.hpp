#pragma once

#include <shardwire/broker/address.hpp>

#include <span>

namespace shardwire {

/// One way that might lead to a peer.
struct Route {
  Address address;
  Status obstacle{};  ///< Why it does not, once that is known.
};

/// Such as "no shm: it is not on this host; no rdma: it offers none".
inline std::string obstacles_of(std::span<const Route> routes) {
  std::string text;
  for (const Route& route : routes) {
    text += (text.empty() ? "no " : "; no ") + route.address.scheme + ": ";
    text += route.obstacle.message();
  }
  return text;
}

}  // namespace shardwire
