#include "transport/rdma/devices.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <sstream>

#include "proto/failure.hpp"
#include "transport/rdma/verbs.hpp"

namespace shardwire::rdma {
namespace {

bool is_routable(const ifaddrs& interface, int family) {
  if (interface.ifa_addr == nullptr || interface.ifa_addr->sa_family != family ||
      (interface.ifa_flags & IFF_LOOPBACK) != 0) {
    return false;
  }
  return family == AF_INET ||
         reinterpret_cast<const sockaddr_in6*>(interface.ifa_addr)->sin6_scope_id == 0;
}

/// NAME:PORT of the active port with `address`, or empty. Skips iWARP, which lacks immediate data.
std::string port_with(sockaddr& address, rdma_event_channel& channel) {
  rdma_cm_id* made = nullptr;
  require(verbs().create_id(&channel, &made, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  const Owned<rdma_cm_id> id(made);
  if (verbs().bind_addr(id.get(), &address) != 0 || id->verbs == nullptr ||
      id->verbs->device->transport_type != IBV_TRANSPORT_IB ||
      query_port(*id).state != IBV_PORT_ACTIVE) {
    return "";
  }
  return fmt::format("{}:{}", id->verbs->device->name, id->port_num);
}

/// Throws `Error` if the host has an EFA device. EFA has no reliable connections and no `rdma_cm`,
/// so the usual advice would not help there.
void refuse_efa() {
  namespace fs = std::filesystem;
  std::error_code ignored;
  for (const auto& device : fs::directory_iterator("/sys/class/infiniband", ignored)) {
    if (fs::read_symlink(device.path() / "device/driver", ignored).filename() != "efa") continue;
    fail(Code::system_error,
         "no InfiniBand or RoCE port works here, and {} is an AWS EFA device, "
         "which is not supported; use transport tcp or auto",
         device.path().filename().string());
  }
}

std::string bytes_of(const sockaddr& address) {
  const auto copy = [](const auto& ip) {
    return std::string(reinterpret_cast<const char*>(&ip), sizeof ip);
  };
  return address.sa_family == AF_INET
             ? copy(reinterpret_cast<const sockaddr_in&>(address).sin_addr)
             : copy(reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
}

bool is_in_subnet(const std::string& address, const Ports::Interface& interface) {
  if (address.size() != interface.netmask.size()) return false;
  for (std::size_t i = 0; i < address.size(); ++i) {
    if (((address[i] ^ interface.address[i]) & interface.netmask[i]) != 0) return false;
  }
  return true;
}

/// The IP addresses of all working ports, IPv4 first. Throws `Error` if there is none.
std::vector<Ports::Interface> find_interfaces() {
  // A child inherits the library's open devices, on which its links would connect and then stall.
  static const pid_t first_user = getpid();
  if (getpid() != first_user) {
    fail(Code::system_error, "this process was forked from one that uses RDMA; spawn it instead");
  }
  const Owned<rdma_event_channel> channel(verbs().create_event_channel());
  if (!channel) {
    const std::string cause = std::system_category().message(errno);
    refuse_efa();
    fail(Code::system_error,
         "this host has no usable RDMA device ({}); it needs one, its driver, the "
         "rdma_ucm module and access to /dev/infiniband",
         cause);
  }
  ifaddrs* first = nullptr;
  require(getifaddrs(&first) == 0, "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> interfaces(first, freeifaddrs);

  std::vector<Ports::Interface> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      const std::string port =
          is_routable(*entry, family) ? port_with(*entry->ifa_addr, *channel) : "";
      if (port.empty()) continue;
      found.push_back({port, host_of(*entry->ifa_addr), bytes_of(*entry->ifa_addr),
                       bytes_of(*entry->ifa_netmask)});
    }
  }
  if (!found.empty()) return found;
  refuse_efa();
  fail(Code::system_error,
       "no InfiniBand or RoCE port is active and has an IP address; bring one up, and "
       "give its interface an address");
}

}  // namespace

Ports::Ports(const std::string& devices) : are_named_(!devices.empty()) {
  const std::vector<Interface> all = find_interfaces();
  std::istringstream list(devices + ",");
  for (std::string device; std::getline(list, device, ',');) {
    const auto is_selected = [&](const Interface& interface) {
      return !are_named_ || interface.port == device || interface.port.starts_with(device + ":");
    };
    const auto first = std::ranges::find_if(all, is_selected);
    if (first == all.end()) {
      std::set<std::string> ports;
      for (const Interface& interface : all) ports.insert(interface.port);
      fail(Code::system_error, "rdma-device {:?} is not among the working ports: {}", device,
           fmt::join(ports, ", "));
    }
    if (std::ranges::count(first_interfaces_, first->host, &Interface::host) == 0)
      first_interfaces_.push_back(*first);
    for (const Interface& interface : all) {
      if (is_selected(interface)) allowed_hosts_.push_back(interface.host);
    }
  }
}

std::vector<std::string> Ports::first_hosts() const {
  std::vector<std::string> hosts(first_interfaces_.size());
  std::ranges::transform(first_interfaces_, hosts.begin(), &Interface::host);
  return hosts;
}

std::string Ports::source_for(const sockaddr& target, std::size_t turn) const {
  if (!are_named_) return "";
  std::vector<std::string> hosts;
  for (const Interface& interface : first_interfaces_) {
    if (is_in_subnet(bytes_of(target), interface)) hosts.push_back(interface.host);
  }
  if (hosts.empty()) hosts = first_hosts();
  return hosts[turn % hosts.size()];
}

std::string host_of(const sockaddr& address) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(&address, address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
              host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

}  // namespace shardwire::rdma
