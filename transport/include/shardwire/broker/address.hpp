#pragma once

#include <shardwire/status.hpp>

#include <cstdint>
#include <string>
#include <string_view>

namespace shardwire {

/// The address of a listener. The scheme selects the broker.
struct Address {
  std::string scheme;
  std::string host;
  std::uint16_t port = 0;

  bool is_loopback() const {
    return scheme == "shm" || host.starts_with("127.") || host == "::1" || host == "localhost";
  }
  bool is_wildcard() const { return host == "0.0.0.0" || host == "::"; }
};

/// Reads "[SCHEME://]HOST:PORT", with an IPv6 host in brackets. The default scheme is tcp.
Result<Address> parse_address(std::string_view text);

/// The inverse of `parse_address`.
std::string to_string(const Address& address);

}  // namespace shardwire
