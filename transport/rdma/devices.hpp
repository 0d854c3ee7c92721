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
    std::string address;  ///< Its 4 or 16 bytes.
    std::string netmask;
  };

  /// `devices` is empty for any, or a list of NAME or NAME:PORT with commas between. Throws
  /// `Error`, saying what to change, if one of them does not work.
  explicit Ports(const std::string& devices);

  bool are_named() const { return are_named_; }

  /// Every address that a listener may bind.
  const std::vector<std::string>& allowed_hosts() const { return allowed_hosts_; }

  /// The first address of each entry of the list, IPv4 before IPv6. With no list, of any port.
  std::vector<std::string> first_hosts() const;

  /// The address to dial `target` from, or empty to let the host's routes decide. Ports in the
  /// target's subnet are preferred, and `turn` picks among equals.
  std::string source_for(const sockaddr& target, std::size_t turn) const;

 private:
  bool are_named_;
  std::vector<std::string> allowed_hosts_;
  std::vector<Interface> first_interfaces_;
};

/// As a number.
std::string host_of(const sockaddr& address);

}  // namespace shardwire::rdma
