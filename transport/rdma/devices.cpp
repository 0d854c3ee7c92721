#include "transport/rdma/devices.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <set>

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

/// NAME:PORT of the working port that has the address, or empty. iWARP lacks immediate data.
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
    throw Error(failure(Code::system_error,
                        "no InfiniBand or RoCE port works here, and {} is an AWS EFA device, "
                        "which is not supported; use transport tcp or auto",
                        device.path().filename().string()));
  }
}

}  // namespace

std::vector<std::string> find_port_addresses(const std::string& device) {
  // A child inherits the library's open devices, on which its links would connect and then stall.
  static const pid_t first_user = getpid();
  if (getpid() != first_user) {
    throw Error(
        {Code::system_error, "this process was forked from one that uses RDMA; spawn it instead"});
  }
  const Owned<rdma_event_channel> channel(verbs().create_event_channel());
  if (!channel) {
    const std::string cause = std::system_category().message(errno);
    refuse_efa();
    throw Error(failure(Code::system_error,
                        "this host has no usable RDMA device ({}); it needs one, its driver, the "
                        "rdma_ucm module and access to /dev/infiniband",
                        cause));
  }
  ifaddrs* first = nullptr;
  require(getifaddrs(&first) == 0, "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> interfaces(first, freeifaddrs);

  std::vector<std::string> addresses;
  std::set<std::string> ports;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* it = first; it != nullptr; it = it->ifa_next) {
      const std::string port = is_routable(*it, family) ? port_with(*it->ifa_addr, *channel) : "";
      if (port.empty()) continue;
      ports.insert(port);
      if (device.empty() || port == device || port.starts_with(device + ":")) {
        addresses.push_back(host_of(*it->ifa_addr));
      }
    }
  }
  if (!addresses.empty()) return addresses;
  if (ports.empty()) {
    refuse_efa();
    throw Error({Code::system_error,
                 "no InfiniBand or RoCE port is active and has an IP address; bring one up, and "
                 "give its interface an address"});
  }
  throw Error(failure(Code::system_error, "rdma-device {:?} is not among the working ports: {}",
                      device, fmt::join(ports, ", ")));
}

std::string host_of(const sockaddr& address) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(&address, address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
              host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

}  // namespace shardwire::rdma
