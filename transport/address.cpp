#include <shardwire/broker/address.hpp>

#include <charconv>

#include "proto/failure.hpp"

namespace shardwire {

Result<Address> parse_address(std::string_view text) {
  const auto malformed = [text](std::string_view why) {
    return failure(Code::invalid_argument, "{:?} is not a valid address: {}", text, why);
  };
  Address address{"tcp", "", 0};
  std::string_view rest = text;
  if (const std::size_t end = rest.find("://"); end != std::string_view::npos) {
    address.scheme = rest.substr(0, end);
    rest.remove_prefix(end + 3);
  }

  const std::size_t colon = rest.rfind(':');
  if (colon == std::string_view::npos || colon == 0) return malformed("write HOST:PORT");
  std::string_view host = rest.substr(0, colon);
  if (host.size() > 2 && host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find_first_of(":[]") != std::string_view::npos) {
    return malformed("write an IPv6 address as [HOST]:PORT");
  }
  address.host = host;

  const std::string_view port = rest.substr(colon + 1);
  const auto [end, error] = std::from_chars(port.begin(), port.end(), address.port);
  if (error != std::errc() || end != port.end()) return malformed("the port must be 0 to 65535");
  return address;
}

std::string to_string(const Address& address) {
  const bool is_ipv6 = address.host.find(':') != std::string::npos;
  return fmt::format("{}{}:{}", address.scheme == "tcp" ? "" : address.scheme + "://",
                     is_ipv6 ? "[" + address.host + "]" : address.host, address.port);
}

}  // namespace shardwire
