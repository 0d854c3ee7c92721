#include "actors/collective/peer_connections.hpp"

#include <algorithm>

#include "actors/actor/addresses.hpp"
#include "actors/protocol/streams.hpp"
#include "proto/failure.hpp"

namespace shardwire {

// A worker whose scheduler is beyond loopback has peers there too.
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

void PeerConnections::announce(Tag tag) {
  std::vector<Address> offer = listen_for_rows(endpoint_, address_to_bind(), context_);
  advertise(offer.back(), parse_advertised(*context_.settings.advertise));
  Outgoing request{.tag = tag};
  request.frame.header.set_stream(directory_stream);
  *request.frame.header.mutable_announce() = to_wire(offer);
  uplink_.request(scheduler_, std::move(request));
}

void PeerConnections::send(int rank, Outgoing&& request) {
  const auto [entry, is_new] = peers_.try_emplace(rank);
  if (entry->second.peer != 0) {
    endpoint_.request(entry->second.peer, std::move(request));
    return;
  }
  entry->second.waiting.push_back(std::move(request));
  if (!is_new) return;
  Outgoing lookup{.tag = {lookup_tag, static_cast<std::size_t>(rank)}};
  lookup.frame.header.set_stream(directory_stream);
  lookup.frame.header.set_find_worker(rank);
  uplink_.request(scheduler_, std::move(lookup));
}

Status PeerConnections::on_found(const Reply& reply) {
  const auto found = peers_.find(static_cast<int>(reply.tag.part));
  // The scheduler refuses only for a worker that is gone, and its news of that comes first.
  if (found == peers_.end() || found->second.peer != 0 || !reply.status.ok()) return {};
  auto& [rank, neighbour] = *found;
  const auto peer = connect_for_rows(endpoint_, fmt::format("worker {}", rank),
                                     reply.frame.header.offer(), context_);
  if (!peer.ok()) return peer.status();
  neighbour.peer = peer.value();
  for (Outgoing& request : std::exchange(neighbour.waiting, {})) {
    endpoint_.request(neighbour.peer, std::move(request));
  }
  return {};
}

void PeerConnections::on_linked(const LinkChosen& choice) {
  log_choice(choice, context_.log);
  const std::optional<int> rank = rank_of(choice.peer);
  if (rank && endpoint_.describe(choice.peer).sharing == Sharing::mapped) {
    peers_.at(*rank).copy_strategy.emplace();
  }
}

PeerId PeerConnections::link_from(int rank) const {
  const auto found = heard_on_.find(rank);
  const auto neighbour = peers_.find(rank);
  const bool is_mapped = neighbour != peers_.end() && neighbour->second.copy_strategy;
  return found == heard_on_.end() || is_mapped ? 0 : found->second;
}

void PeerConnections::on_heard(int rank, PeerId peer, bool leads) {
  heard_on_[rank] = peer;
  if (!leads) return;
  const auto found = peers_.find(rank);
  if (found == peers_.end() || found->second.peer == 0 || found->second.peer == peer ||
      found->second.other_peer != 0)
    return;
  found->second.other_peer = peer;
  to_swap_.push_back(rank);
}

void PeerConnections::swap_links() {
  for (; !to_swap_.empty(); to_swap_.pop_back()) {
    Neighbour& neighbour = peers_.at(to_swap_.back());
    if (endpoint_.describe(neighbour.other_peer).sharing == Sharing::none) {
      std::swap(neighbour.peer, neighbour.other_peer);
    }
  }
}

std::size_t PeerConnections::flush(int rank, Tag tag) {
  const auto found = peers_.find(rank);
  if (found == peers_.end()) return 0;
  Outgoing ping{.tag = tag};
  ping.frame.header.set_stream(post_stream);
  ping.frame.header.mutable_ping();
  send(rank, Outgoing(ping));
  if (found->second.other_peer == 0) return 1;
  endpoint_.request(found->second.other_peer, std::move(ping));
  return 2;
}

CopyStrategy* PeerConnections::copy_strategy_to(int rank) {
  const auto found = peers_.find(rank);
  return found != peers_.end() && found->second.copy_strategy ? &*found->second.copy_strategy
                                                              : nullptr;
}

std::optional<int> PeerConnections::rank_of(PeerId peer) const {
  const auto found = std::ranges::find_if(peers_, [peer](const auto& it) {
    return it.second.peer == peer || it.second.other_peer == peer;
  });
  return found == peers_.end() ? std::nullopt : std::optional(found->first);
}

void PeerConnections::drop(int rank, const Status& cause) {
  heard_on_.erase(rank);
  const auto entry = peers_.extract(rank);
  if (!entry) return;
  std::erase(to_swap_, rank);
  endpoint_.expel(entry.mapped().peer, cause);
  endpoint_.expel(entry.mapped().other_peer, cause);
  for (const Outgoing& request : entry.mapped().waiting) {
    if (request.frame.header.is_post()) continue;
    context_.self.deliver(Reply{request.tag, Reply::Fate::unsent, cause, {}});
  }
}

}  // namespace shardwire
