#include "actors/actor/addresses.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "proto/failure.hpp"
#include "transport/rdma/rdma_broker.hpp"

namespace shardwire {
namespace {

// Fastest first. The `transport` setting does not apply to other schemes, such as the simulator's.
constexpr std::array<std::string_view, 4> transports{"shm", "custom", "rdma", "tcp"};

/// The addresses to listen on for `scheme`: a single one, or one per listed RDMA device.
std::vector<Address> listen_addresses(const std::string& scheme, const Address& tcp,
                                      const Settings& settings) {
  if (scheme == "shm") return {{scheme, "localhost", 0}};
  if (scheme != "rdma" || settings.rdma_device->find(',') == std::string::npos) {
    return {{scheme, tcp.host, tcp.port}};
  }
  std::vector<Address> all;
  for (const std::string& host : find_rdma_hosts(*settings.rdma_device)) {
    all.push_back({scheme, host, tcp.port});
  }
  return all;
}

/// The addresses with this scheme, in the order to try them. To spread the load, each new link of
/// this process starts at the next address, and the first link at a random one.
std::vector<Address> round_robin(std::vector<Address> addresses, std::string_view scheme,
                                 Loop& loop) {
  std::erase_if(addresses, [&](const Address& address) { return address.scheme != scheme; });
  if (addresses.size() > 1) {
    static std::atomic<std::uint64_t> turn = loop.random();
    const auto first = static_cast<std::ptrdiff_t>(turn++ % addresses.size());
    std::ranges::rotate(addresses, addresses.begin() + first);
  }
  return addresses;
}

Status check_broker(const Loop& loop, const std::string& scheme) {
  Broker* broker = loop.find_broker(scheme);
  if (broker != nullptr) return broker->check();
  if (scheme != "custom") return {};
  return {Code::invalid_argument, "this program has not called `Extensions::set_broker`"};
}

/// Most hosts have no RDMA, so its absence deserves a warning only if a device was named.
bool is_expected_absence(const std::string& scheme, const Context& context) {
  return scheme == "rdma" && context.settings.rdma_device->empty() &&
         !check_broker(context.loop, scheme).ok();
}

bool is_ruled_out(std::string_view scheme, const Settings& settings) {
  return *settings.encrypt && std::ranges::count(unencrypted_schemes, scheme) != 0;
}

/// The routes over one broker, or else one route that says why that broker is of no use.
std::vector<Route> routes_over(const std::string& scheme, const std::vector<Address>& offered,
                               const Context& context) {
  const std::vector<Address> found = round_robin(offered, scheme, context.loop);
  const bool is_allowed = !is_ruled_out(scheme, context.settings);
  const bool is_unknown = scheme == "custom" && context.loop.find_broker(scheme) == nullptr;
  if (found.empty() && (!is_allowed || is_unknown)) return {};
  if (found.empty()) return {{{scheme, "", 0}, {Code::not_found, "it offers none"}}};
  if (!is_allowed) return {{{scheme, "", 0}, {Code::not_found, "it cannot be encrypted"}}};
  if (const Status works = check_broker(context.loop, scheme); !works.ok()) {
    const Code code = is_expected_absence(scheme, context) ? Code::not_found : works.code();
    return {{found[0], {code, works.message()}}};
  }
  std::vector<Route> routes;
  routes.reserve(found.size());
  for (const Address& address : found) routes.push_back({address});
  return routes;
}

}  // namespace

Address listen(Endpoint& endpoint, const Address& address, const Settings& settings) {
  if (!settings.read_token->empty() && address.scheme != "local" &&
      (settings.token->empty() || settings.token == settings.read_token))
    fail(Code::invalid_argument,
         "the read-only token needs a job's token that differs from it; set SHARDWIRE_TOKEN");
  const bool open = !settings.token->empty() || *settings.insecure;
  auto bound = endpoint.listen(address, open ? Broker::Reach::any_host : Broker::Reach::this_host);
  if (bound.status().code() != Code::refused) return std::move(bound).value();
  fail(Code::invalid_argument, "{}, so set SHARDWIRE_TOKEN or pass --insecure",
       bound.status().message());
}

std::vector<Address> listen_for_rows(Endpoint& endpoint, const Address& address,
                                     const Context& context) {
  const Settings& settings = context.settings;
  if (address.scheme != "tcp") return {listen(endpoint, address, settings)};
  std::vector<Address> all;
  const auto listen_on = [&](const std::string& scheme, const Address& tcp) {
    for (const Address& wanted : listen_addresses(scheme, tcp, settings)) {
      all.push_back(listen(endpoint, wanted, settings));
    }
  };
  if (*settings.transport != "auto") {
    if (*settings.transport == "custom") check_transport(context);
    listen_on(*settings.transport, address);
    return all;
  }

  const Address tcp = listen(endpoint, address, settings);
  const auto offer = [&](const std::string& scheme) {
    try {
      listen_on(scheme, {"tcp", tcp.host, 0});
    } catch (const Error& error) {
      const bool is_expected = is_expected_absence(scheme, context);
      const std::string text = fmt::format("not offering {}: {}", scheme, error.status().message());
      is_expected ? context.log.info("{}", text) : context.log.warn("{}", text);
    }
  };
  offer("shm");
  if (context.loop.find_broker("custom") != nullptr) {
    is_ruled_out("custom", settings)
        ? context.log.warn("not offering custom: its links would not be encrypted")
        : offer("custom");
  }
  if (!tcp.is_loopback() && !is_ruled_out("rdma", settings)) offer("rdma");
  all.push_back(tcp);
  return all;
}

Address parse_advertised(const std::string& text) {
  if (text.empty()) return {};
  const bool has_port = text.find(':') != std::string::npos && !text.ends_with(']');
  const auto address = parse_address(has_port ? text : text + ":0");
  within("advertise", address.status()).value();
  return address.value();
}

void advertise(Address& bound, const Address& wanted) {
  if (bound.scheme == "shm") return;
  if (!wanted.host.empty()) bound.host = wanted.host;
  if (wanted.port != 0) bound.port = wanted.port;
}

void check_transport(const Context& context) {
  const std::string& transport = *context.settings.transport;
  within("transport " + transport, check_broker(context.loop, transport)).value();
}

Result<PeerId> connect_for_rows(Endpoint& endpoint, const std::string& name,
                                const wire::Addresses& offered, const Context& context,
                                Channel::DialPolicy policy, std::uint64_t expected_server) {
  std::vector<Address> addresses;
  for (const std::string& text : offered.addresses()) {
    auto address = parse_address(text);
    if (!address.ok()) return address.status();
    addresses.push_back(std::move(address).value());
  }
  if (addresses.empty()) return failure(Code::protocol_error, "{} has no address", name);
  if (std::ranges::count(transports, addresses.back().scheme) == 0) {
    return endpoint.connect(std::vector{Route{addresses.back()}}, name, policy, expected_server);
  }

  const std::string& transport = *context.settings.transport;
  std::vector<Route> routes;
  for (const std::string_view scheme : transports) {
    if (transport != "auto" && transport != scheme) continue;
    std::ranges::move(routes_over(std::string(scheme), addresses, context),
                      std::back_inserter(routes));
  }
  if (std::ranges::none_of(routes, &Status::ok, &Route::failure)) {
    return failure(Code::unreachable, "cannot reach {} at {}: {}", name,
                   to_string(addresses.back()), describe_failures(routes));
  }
  return endpoint.connect(std::move(routes), name, policy, expected_server);
}

Result<PeerId> connect_to_shard(Endpoint& endpoint, const wire::Roster::Shard& shard,
                                const Context& context, Channel::DialPolicy policy) {
  return connect_for_rows(endpoint, shard.name(), shard.offer(), context, policy,
                          shard.server_id());
}

void log_route(const LinkChanged& change, const Log& log) {
  const LinkChanged::NewRoute& choice = *change.new_route;
  std::string text = fmt::format("linked to {} over {}", change.name, choice.scheme);
  if (!choice.skipped_routes.empty())
    text += fmt::format(" ({})", describe_failures(choice.skipped_routes));
  const bool is_expected = std::ranges::all_of(choice.skipped_routes, [](const Route& route) {
    return route.failure.code() == Code::not_found;
  });
  is_expected ? log.info("{}", text) : log.warn("{}", text);
}

wire::Addresses to_wire(const std::vector<Address>& addresses) {
  wire::Addresses message;
  for (const Address& address : addresses) message.add_addresses(to_string(address));
  return message;
}

}  // namespace shardwire
