#include "actors/collective/collective_links.hpp"

#include "actors/protocol/streams.hpp"

namespace shardwire {

void CollectiveLinks::send(int rank, Outgoing&& request) {
  const auto [it, is_new] = links_.try_emplace(rank);
  if (it->second.peer != 0) {
    endpoint().request(it->second.peer, std::move(request));
    return;
  }
  it->second.waiting.push_back(std::move(request));
  if (is_new)
    peers_.find(rank, context_.then(std::bind_front(&CollectiveLinks::on_found, this, rank)));
}

void CollectiveLinks::on_found(int rank, const Reply& reply) {
  const auto found = links_.find(rank);
  // A lookup fails only if the worker has gone, and the scheduler's news of that comes first.
  if (found == links_.end() || found->second.peer != 0 || !reply.status.ok()) return;
  const Result<PeerId> peer = peers_.dial(rank, reply.frame.header.offer());
  if (!peer.ok()) return on_unreachable_(rank, peer.status());
  found->second.peer = peer.value();
  on_link_up(peer.value());  // It is up already if a service call has used it.
  for (Outgoing& request : std::exchange(found->second.waiting, {}))
    endpoint().request(peer.value(), std::move(request));
}

void CollectiveLinks::on_link_up(PeerId peer) {
  const std::optional<int> rank = rank_of(peer);
  if (rank && endpoint().describe(peer).sharing == Sharing::mapped)
    links_.at(*rank).copy_strategy.emplace();
}

void CollectiveLinks::on_heard(int rank, PeerId peer, bool is_lower_rank) {
  heard_on_[rank] = peer;
  const auto found = is_lower_rank ? links_.find(rank) : links_.end();
  if (found == links_.end()) return;
  Links& links = found->second;
  if (links.peer == 0 || links.peer == peer || links.other_peer != 0) return;
  links.other_peer = links.accepted = peer;
  to_swap_.push_back(rank);
}

void CollectiveLinks::swap_links() {
  for (; !to_swap_.empty(); to_swap_.pop_back()) {
    Links& links = links_.at(to_swap_.back());
    if (endpoint().describe(links.other_peer).sharing == Sharing::none)
      std::swap(links.peer, links.other_peer);
  }
}

void CollectiveLinks::flush(int rank, FanOut& pings) {
  const auto found = links_.find(rank);
  if (found == links_.end()) return;
  wire::Header ping;
  ping.set_stream(post_stream);
  ping.mutable_ping();
  send(rank, {.frame = {ping}, .then = pings.add(rank)});
  if (found->second.other_peer != 0)
    endpoint().request(found->second.other_peer, {.frame = {ping}, .then = pings.add(rank)});
}

CopyStrategy* CollectiveLinks::copy_strategy_to(int rank) {
  const auto found = links_.find(rank);
  return found != links_.end() && found->second.copy_strategy ? &*found->second.copy_strategy
                                                              : nullptr;
}

PeerId CollectiveLinks::link_from(int rank) const {
  const auto heard = heard_on_.find(rank);
  const auto links = links_.find(rank);
  const bool is_mapped = links != links_.end() && links->second.copy_strategy;
  return heard == heard_on_.end() || is_mapped ? 0 : heard->second;
}

std::optional<int> CollectiveLinks::rank_of(PeerId peer) const {
  for (const auto& [rank, links] : links_) {
    if (links.peer == peer || links.other_peer == peer) return rank;
  }
  return std::nullopt;
}

void CollectiveLinks::drop(int rank, const Status& cause) {
  heard_on_.erase(rank);
  const auto entry = links_.extract(rank);
  if (!entry) return;
  std::erase(to_swap_, rank);
  // A link that carries service calls stays, because they may still be answered.
  if (!peers_.is_host(rank)) peers_.drop(rank, cause);
  if (!peers_.hosts_services) endpoint().expel(entry.mapped().accepted, cause);
  for (Outgoing& request : entry.mapped().waiting) request.then.fail(Reply::Fate::unsent, cause);
}

}  // namespace shardwire
