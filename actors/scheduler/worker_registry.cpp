#include "actors/scheduler/worker_registry.hpp"

#include "actors/protocol/streams.hpp"
#include "proto/failure.hpp"

namespace shardwire {

void WorkerRegistry::announce(std::uint32_t rank, const ReturnAddress& from,
                              const wire::Addresses& offer) {
  offers_[rank] = offer;
  readers_.insert(from.peer);
  Frame reply;
  wire::Directory& directory = *reply.header.mutable_directory();
  for (const auto& [its_rank, news] : news_) *directory.add_news() = news;
  endpoint_.reply(from, std::move(reply));
  for (const ReturnAddress& seeker : std::exchange(seekers_[rank], {})) answer(rank, seeker);
}

void WorkerRegistry::find(std::uint32_t rank, const ReturnAddress& from) {
  const auto news = news_.find(rank);
  if (offers_.contains(rank) || (news != news_.end() && news->second.has_cause())) {
    return answer(rank, from);
  }
  seekers_[rank].push_back(from);
}

void WorkerRegistry::find_host(std::uint32_t rank, const ReturnAddress& from) {
  callers_.insert(from.peer);
  if (hosts_.contains(rank)) return find(rank, from);
  endpoint_.reply(from, failure(Code::not_found, "worker {} has no services", rank));
}

void WorkerRegistry::note_services(std::uint32_t rank, PeerId peer, bool has_any) {
  hosts_.erase(rank);
  if (has_any) hosts_[rank] = peer;
}

void WorkerRegistry::on_death(std::uint32_t rank, std::uint64_t incarnation, const Status& cause) {
  Outgoing news;
  news.frame.header.set_stream(host_news_stream);
  news.frame.header.set_is_post(true);
  news.frame.header.mutable_host_died()->set_rank(rank);
  *news.frame.header.mutable_host_died()->mutable_cause() = to_wire(cause);
  for (const PeerId caller : callers_) endpoint_.request(caller, Outgoing(news));
  news.frame.header.set_stream(directory_stream);
  news.frame.header.mutable_fence_worker()->set_incarnation(incarnation);
  for (const auto& [its_rank, host] : hosts_) endpoint_.request(host, Outgoing(news));
}

void WorkerRegistry::answer(std::uint32_t rank, const ReturnAddress& to) {
  const auto offer = offers_.find(rank);
  if (offer == offers_.end()) return endpoint_.reply(to, from_wire(news_.at(rank).cause()));
  Frame reply;
  *reply.header.mutable_offer() = offer->second;
  endpoint_.reply(to, std::move(reply));
}

wire::Directory WorkerRegistry::replacements() const {
  wire::Directory all;
  for (const auto& [rank, news] : news_) {
    if (news.generation() == 0) continue;
    wire::WorkerNews& entry = *all.add_news();
    entry.set_rank(rank);
    entry.set_generation(news.generation());
  }
  return all;
}

void WorkerRegistry::on_admitted(std::uint32_t rank) {
  const auto news = news_.find(rank);
  if (news == news_.end()) return;
  news->second.clear_cause();
  news->second.set_generation(news->second.generation() + 1);
  publish(rank);
}

void WorkerRegistry::on_gone(std::uint32_t rank, PeerId peer, const Status& cause,
                             const wire::Leave& leave) {
  readers_.erase(peer);
  offers_.erase(rank);
  wire::WorkerNews& news = news_[rank];
  news.set_rank(rank);
  *news.mutable_cause() = to_wire(cause);
  *news.mutable_leave() = leave;
  publish(rank);
  for (const ReturnAddress& seeker : std::exchange(seekers_[rank], {})) answer(rank, seeker);
}

void WorkerRegistry::publish(std::uint32_t rank) {
  Outgoing post;
  post.frame.header.set_stream(directory_stream);
  post.frame.header.set_is_post(true);
  *post.frame.header.mutable_worker_news() = news_.at(rank);
  for (const PeerId reader : readers_) endpoint_.request(reader, Outgoing(post));
}

}  // namespace shardwire
