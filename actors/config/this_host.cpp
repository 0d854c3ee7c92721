#include "actors/config/this_host.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "proto/failure.hpp"
#include "storage/memory/descriptor.hpp"

namespace shardwire {
namespace {

struct InterfaceAddress {
  std::string interface;
  std::string host;
  bool is_external;
};

/// The IP address as text. Empty if `address` is not an IP address, or is IPv6 link-local.
std::string numeric_host(const sockaddr* address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (address != nullptr && address->sa_family == AF_INET) {
    inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, text.data(),
              text.size());
  } else if (address != nullptr && address->sa_family == AF_INET6) {
    const in6_addr* ip = &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
    if (!IN6_IS_ADDR_LINKLOCAL(ip)) inet_ntop(AF_INET6, ip, text.data(), text.size());
  }
  return text.data();
}

bool is_ipv6(const std::string& host) { return host.find(':') != std::string::npos; }

/// IPv4 addresses come first.
std::vector<InterfaceAddress> interface_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw Error(system_failure("cannot list the network interfaces"));
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<InterfaceAddress> all;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const bool is_external = (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    if (std::string host = numeric_host(entry->ifa_addr); !host.empty())
      all.push_back({entry->ifa_name, std::move(host), is_external});
  }
  std::ranges::stable_partition(all, std::not_fn(is_ipv6), &InterfaceAddress::host);
  return all;
}

std::vector<std::string> addresses_of_name(const std::string& name) {
  addrinfo* first = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, nullptr, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<std::string> hosts;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next)
    hosts.push_back(numeric_host(entry->ai_addr));
  return hosts;
}

}  // namespace

std::string own_host_name() {
  std::array<char, NI_MAXHOST> name{};
  if (gethostname(name.data(), name.size() - 1) != 0)
    throw Error(system_failure("cannot get this host's name"));
  return name.data();
}

std::string address_of_interface(const std::string& name) {
  const std::vector<InterfaceAddress> all = interface_addresses();
  const auto found = std::ranges::find(all, name, &InterfaceAddress::interface);
  return found == all.end() ? "" : found->host;
}

std::string outward_address() {
  std::vector<std::string> hosts;
  for (const InterfaceAddress& address : interface_addresses()) {
    if (address.is_external) hosts.push_back(address.host);
  }
  if (hosts.size() <= 1) return hosts.empty() ? "" : hosts.front();
  const auto named = std::ranges::find_first_of(hosts, addresses_of_name(own_host_name()));
  return named == hosts.end() ? hosts.front() : *named;
}

std::string wildcard_for(const std::string& host) {
  if (is_ipv6(host)) return "::";
  if (in_addr ipv4{}; inet_pton(AF_INET, host.c_str(), &ipv4) == 1) return "0.0.0.0";
  return Descriptor(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)) ? "::" : "0.0.0.0";
}

}  // namespace shardwire
