#include "actors/collective/peer_connections.hpp"

#include "actors/actor/addresses.hpp"
#include "actors/protocol/streams.hpp"
#include "proto/failure.hpp"

namespace shardwire {

// If the scheduler is on another host, other workers may be too, so loopback will not do.
Address PeerConnections::address_to_bind() const {
  if (context_.settings.scheduler->empty()) return {"local", "embedded", 0};
  const Address scheduler = parse_address(*context_.settings.scheduler).value();
  if (scheduler.scheme == "sim") return {scheduler.scheme, "worker", 0};
  Address address = parse_address(*context_.settings.listen).value();
  const Address seen{"tcp", uplink_.describe(scheduler_).origin.host, 0};
  if (address.is_loopback() && !seen.is_loopback()) {
    address.host = seen.host.find(':') == std::string::npos ? "0.0.0.0" : "::";
  }
  return address;
}

void PeerConnections::announce(Continuation then) {
  std::vector<Address> addresses = listen_for_rows(endpoint_, address_to_bind(), context_);
  advertise(addresses.back(), parse_advertised(*context_.settings.advertise));
  Outgoing request{.then = std::move(then)};
  request.frame.header.set_stream(registry_stream);
  *request.frame.header.mutable_announce() = to_wire(addresses);
  uplink_.request(scheduler_, std::move(request));
}

void PeerConnections::report_failure(const Status& cause) {
  wire::Header header;
  *header.mutable_worker_news()->mutable_cause() = to_wire(cause);
  uplink_.post(scheduler_, registry_stream, std::move(header));
}

void PeerConnections::find(int rank, Continuation then) {
  Outgoing request{.then = std::move(then)};
  request.frame.header.set_stream(registry_stream);
  request.frame.header.set_find_worker(rank);
  uplink_.request(scheduler_, std::move(request));
}

Result<PeerId> PeerConnections::dial(int rank, const wire::Addresses& addresses) {
  if (const auto found = links_.find(rank); found != links_.end()) return found->second.peer;
  if (!std::exchange(watches_for_stalls_, true))
    endpoint_.redial_stalled_links(uplink_.describe(scheduler_).silence_limit,
                                   [this] { return expects_requests; });
  Result<PeerId> peer =
      connect_for_rows(endpoint_, fmt::format("worker {}", rank), addresses, context_);
  if (peer.ok()) links_[rank] = {peer.value()};
  return peer;
}

// Each call has a lookup of its own, so that it fails at its own deadline.
void PeerConnections::connect_for_service(int rank, Time deadline, WithLink then) {
  if (is_host(rank)) return then(links_.at(rank).peer);
  const std::uint64_t lookup = ++last_lookup_;
  host_lookups_[rank][lookup] = std::move(then);
  Outgoing request{
      .deadline = deadline,
      .then = context_.then(std::bind_front(&PeerConnections::on_host_found, this, rank, lookup))};
  request.frame.header.set_find_host(rank);
  uplink_.request(scheduler_, std::move(request));
}

// The first success serves all calls that wait for this rank, so that no later call overtakes them.
void PeerConnections::on_host_found(int rank, std::uint64_t lookup, const Reply& reply) {
  auto& waiting = host_lookups_[rank];
  if (!waiting.contains(lookup)) return;
  const Result<PeerId> peer =
      reply.status.ok() ? dial(rank, reply.frame.header.offer()) : reply.status;
  if (!peer.ok()) return waiting.extract(lookup).mapped()(peer);
  links_.at(rank).is_host = true;
  for (const auto& [number, then] : std::exchange(waiting, {})) then(peer);
}

void PeerConnections::drop(int rank, const Status& cause) {
  if (const auto link = links_.extract(rank)) endpoint_.expel(link.mapped().peer, cause);
}

void PeerConnections::on_lost(PeerId peer) {
  std::erase_if(links_, [peer](const auto& link) { return link.second.peer == peer; });
}

}  // namespace shardwire
