#include "actors/worker/worker_hosts.hpp"

#include "actors/actor/addresses.hpp"
#include "proto/failure.hpp"

namespace shardwire {

std::optional<Ticket> WorkerHosts::request(std::uint32_t rank, Outgoing&& request) {
  if (const auto known = peers_.find(rank); known != peers_.end())
    return endpoint_.request(known->second, std::move(request));
  // Each has a lookup of its own, which ends by its own deadline.
  Outgoing lookup{.deadline = request.deadline, .tag = {lookup_tag, ++lookups_}};
  lookup.frame.header.set_find_host(rank);
  waiting_[lookups_] = {rank, std::move(request)};
  endpoint_.request(scheduler_, std::move(lookup));
  return std::nullopt;
}

void WorkerHosts::on(const Reply& reply, const std::function<void(PeerId, Outgoing&&)>& send) {
  const auto asked = waiting_.find(reply.tag.part);
  if (asked == waiting_.end()) return;
  const std::uint32_t rank = asked->second.rank;
  const Result<PeerId> peer = reply.status.ok()
                                  ? connect_for_rows(endpoint_, fmt::format("worker {}", rank),
                                                     reply.frame.header.offer(), context_)
                                  : reply.status;
  if (!peer.ok()) {
    context_.self.deliver(Reply{asked->second.request.tag, Reply::Fate::unsent, peer.status(), {}});
    waiting_.erase(asked);
    return;
  }
  peers_[rank] = peer.value();
  for (auto it = waiting_.begin(); it != waiting_.end();) {
    if (it->second.rank != rank) {
      ++it;
      continue;
    }
    send(peer.value(), std::move(it->second.request));
    it = waiting_.erase(it);
  }
}

void WorkerHosts::on(const wire::WorkerNews& death) {
  if (const auto dead = peers_.extract(death.rank()))
    endpoint_.expel(dead.mapped(), from_wire(death.cause()));
}

void WorkerHosts::on(const PeerLost& lost) {
  std::erase_if(peers_, [&](const auto& it) { return it.second == lost.peer; });
}

}  // namespace shardwire
