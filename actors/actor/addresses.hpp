// Which brokers a node listens on and dials, as its settings say.
#pragma once

#include <shardwire/settings.hpp>

#include <array>

#include "actors/actor/actor.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// The brokers whose links `encrypt` cannot protect, and so rules out.
inline constexpr std::array<std::string_view, 2> unencrypted_schemes{"rdma", "custom"};

/// Returns the bound address. Accepts other hosts only with a token or `insecure`. Throws `Error`.
Address listen(Endpoint& endpoint, const Address& address, const Settings& settings);

/// Listens on the broker that `transport` names, or with "auto" on all that work. Returns the bound
/// addresses, fastest first. The last is the most widely reachable. Throws `Error`.
std::vector<Address> listen_for_rows(Endpoint& endpoint, const Address& address,
                                     const Context& context);

/// Parses HOST:PORT, or a bare HOST, which gives port 0. Throws `Error`.
Address parse_advertised(const std::string& text);
/// Overrides the host and port of `bound` with those that `wanted` sets.
void advertise(Address& bound, const Address& wanted);

/// Throws `Error` if the transport names a broker that cannot work here.
void check_transport(const Context& context);

/// Dials the first of a peer's addresses that the transport allows and that works.
Result<PeerId> connect_for_rows(Endpoint& endpoint, const std::string& name,
                                const wire::Addresses& offered, const Context& context,
                                Channel::DialPolicy policy = Channel::DialPolicy::listener_is_up,
                                std::uint64_t expected_server = 0);

/// The same for a shard. If another server has taken its address, that one refuses the link.
Result<PeerId> connect_to_shard(Endpoint& endpoint, const wire::Roster::Shard& shard,
                                const Context& context,
                                Channel::DialPolicy policy = Channel::DialPolicy::listener_is_up);

/// Logs which broker a link uses, and why any faster broker was skipped.
void log_route(const LinkChanged& change, const Log& log);

wire::Addresses to_wire(const std::vector<Address>& addresses);

}  // namespace shardwire
