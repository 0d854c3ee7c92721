// Which brokers a node listens on and dials, as its settings say.
#pragma once

#include <shardwire/settings.hpp>

#include "actors/actor/actor.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Listens beyond this host only if the settings allow it. Returns the address that it got.
/// Throws `Error`.
Address listen(Endpoint& endpoint, const Address& address, const Settings& settings);

/// Listens on the broker that the transport names, or with "auto" on all that work. Returns their
/// addresses, the fastest first. The last is the one that reaches furthest. Throws `Error`.
std::vector<Address> listen_for_rows(Endpoint& endpoint, const Address& address,
                                     const Context& context);

/// Reads HOST:PORT or only a HOST, which gives port 0. Throws `Error`.
Address parse_advertised(const std::string& text);
/// Replaces the host and the port, where `wanted` has them.
void advertise(Address& bound, const Address& wanted);

/// Throws `Error` if the transport names a broker that cannot work here.
void check_transport(const Context& context);

/// Dials the first of a peer's addresses that the transport allows and that works.
Result<PeerId> connect_for_rows(Endpoint& endpoint, const std::string& name,
                                const wire::Addresses& offered, const Context& context);

/// Says which broker a link took, and why no faster one.
void log_choice(const LinkChosen& choice, const Log& log);

wire::Addresses to_wire(const std::vector<Address>& addresses);

}  // namespace shardwire
