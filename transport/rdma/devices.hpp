#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

namespace shardwire::rdma {

/// The IP addresses of this host's active InfiniBand and RoCE ports, IPv4 first. `device` is empty
/// for all, or NAME or NAME:PORT. Throws `Error`, saying what to change, if there is none.
std::vector<std::string> find_port_addresses(const std::string& device);

/// As a number.
std::string host_of(const sockaddr& address);

}  // namespace shardwire::rdma
