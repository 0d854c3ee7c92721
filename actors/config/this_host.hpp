// This host's name and network addresses. Functions throw `Error`.
#pragma once

#include <string>

namespace shardwire {

std::string own_host_name();

/// The interface's IPv4 address, or else its IPv6 address. Empty if it has neither.
std::string address_of_interface(const std::string& name);

/// The address at which other hosts most likely reach this host: the one that its host name
/// resolves to, or else the first external interface's. Empty if there is only loopback.
std::string outward_address();

/// The wildcard address of `host`'s address family. A host name may resolve to either family, so it
/// gives "::", which accepts both, unless this host lacks IPv6.
std::string wildcard_for(const std::string& host);

}  // namespace shardwire
