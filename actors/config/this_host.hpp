// This host's name and network addresses. These throw `Error`.
#pragma once

#include <string>

namespace shardwire {

std::string own_host_name();

/// The interface's IPv4 address, or else its IPv6 address. Empty if it has neither.
std::string address_of_interface(const std::string& name);

/// The address at which other hosts most likely reach this one: the one that its name stands for,
/// or else the first interface's. Empty if it has only loopback.
std::string outward_address();

/// What to bind so as to be reached over the same kind of address as `host` is. A name may stand
/// for either kind, so it gives "::", which takes both, unless this host lacks IPv6.
std::string wildcard_for(const std::string& host);

}  // namespace shardwire
