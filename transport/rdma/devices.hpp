#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

namespace shardwire::rdma {

/// The active InfiniBand and RoCE ports that the `rdma-device` setting selects.
class Ports {
 public:
  /// One IP address of a port.
  struct Interface {
    std::string port;  ///< NAME:PORT
    std::string host;
    std::string address;  ///< The 4 or 16 raw bytes of `host`.
    std::string netmask;
  };

  /// `devices` is a comma-separated list of NAME or NAME:PORT, or empty for any port. Throws
  /// `Error`, saying what to change, if an entry does not work.
  explicit Ports(const std::string& devices);

  bool are_named() const { return are_named_; }

  /// Every address that a listener may bind.
  const std::vector<std::string>& allowed_hosts() const { return allowed_hosts_; }

  /// The first address of each entry of `devices`, preferring IPv4. If it is empty, of any port.
  std::vector<std::string> first_hosts() const;

  /// The address to dial `target` from, or empty to let the host's routes decide. Ports in the
  /// target's subnet are preferred, and `turn` picks among equals.
  std::string source_for(const sockaddr& target, std::size_t turn) const;

 private:
  bool are_named_;
  std::vector<std::string> allowed_hosts_;
  std::vector<Interface> first_interfaces_;
};

/// Formats the IP address numerically.
std::string host_of(const sockaddr& address);

}  // namespace shardwire::rdma
