#include "actors/scheduler/worker_registry.hpp"

#include "proto/failure.hpp"

namespace shardwire {
namespace {

/// Why other workers cannot reach this one, or ok.
const Status& absence_of(const Member& worker) {
  return worker.is_active() ? worker.collective_failure : worker.cause;
}

/// Other workers assume a first incarnation that is alive, unless they are told otherwise.
bool has_news(const Member& worker) { return worker.restarts != 0 || !absence_of(worker).ok(); }

}  // namespace

const Member* WorkerRegistry::member_at(std::uint32_t rank) const {
  return rank < team_.workers ? state_.members.find(team_.worker(rank)) : nullptr;
}

wire::WorkerNews WorkerRegistry::news_of(const Member& worker) const {
  wire::WorkerNews news;
  news.set_rank(worker.node.rank - team_.first_worker);
  news.set_generation(worker.restarts);
  if (absence_of(worker).ok()) return news;
  *news.mutable_cause() = to_wire(absence_of(worker));
  *news.mutable_leave() = worker.leave;
  return news;
}

void WorkerRegistry::announce(Member& worker, const ReturnAddress& from,
                              wire::Addresses addresses) {
  worker.addresses = std::move(addresses);
  subscribers_.insert(worker.peer);
  Frame reply;
  wire::Directory& directory = *reply.header.mutable_directory();
  for (const NodeId& node : with_news_) *directory.add_news() = news_of(*state_.members.find(node));
  state_.endpoint.reply(from, std::move(reply));
  answer_lookups(worker);
}

void WorkerRegistry::find(std::uint32_t rank, const Request& request) {
  lookups_[team_.worker(rank).rank].add(state_.held.hold(request, [rank](HeldRequest& late) {
    late.answer(failure(Code::timed_out, "worker {} did not start to listen in time", rank));
  }));
  if (const Member* worker = member_at(rank)) answer_lookups(*worker);
}

void WorkerRegistry::find_host(std::uint32_t rank, const Request& request) {
  service_callers_.insert(request.from.peer);
  const Member* worker = member_at(rank);
  if (worker != nullptr && worker->has_services) return find(rank, request);
  state_.endpoint.reply(request.from, failure(Code::not_found, "worker {} has no services", rank));
}

void WorkerRegistry::on_change(const Member& worker) {
  if (!absence_of(worker).ok()) subscribers_.erase(worker.peer);
  if (!worker.is_active()) service_callers_.erase(worker.peer);
  if (team_.is_standing() || !has_news(worker)) return;
  with_news_.insert(worker.node);
  wire::Header header;
  *header.mutable_worker_news() = news_of(worker);
  for (const PeerId peer : subscribers_) state_.endpoint.post(peer, registry_stream, header);
  answer_lookups(worker);
  if (worker.state == Member::State::dead) report_death(worker);
}

void WorkerRegistry::answer_lookups(const Member& worker) {
  if (absence_of(worker).ok() && worker.addresses.addresses().empty()) return;
  const auto lookups = lookups_.extract(worker.node.rank);
  if (!lookups) return;
  Frame reply;
  *reply.header.mutable_offer() = worker.addresses;
  lookups.mapped().answer(absence_of(worker), reply);
}

// Callers drop their links to the dead worker's services, and other workers' services fence it.
void WorkerRegistry::report_death(const Member& worker) {
  wire::Header header;
  header.mutable_host_died()->set_rank(worker.node.rank - team_.first_worker);
  *header.mutable_host_died()->mutable_cause() = to_wire(worker.cause);
  for (const PeerId peer : service_callers_) state_.endpoint.post(peer, host_news_stream, header);
  header.mutable_fence_worker()->set_incarnation(worker.incarnation);
  for (const auto& [node, member] : state_.members.all()) {
    if (node.role == Role::worker && team_.has(node) && member.has_services && member.is_active())
      state_.endpoint.post(member.peer, registry_stream, header);
  }
}

void WorkerRegistry::store(stored::WorkerRegistry& stored) const {
  for (const NodeId& worker : with_news_) stored.add_with_news(worker.rank);
  stored.mutable_subscribers()->Add(subscribers_.begin(), subscribers_.end());
  stored.mutable_service_callers()->Add(service_callers_.begin(), service_callers_.end());
}

void WorkerRegistry::restore(const stored::WorkerRegistry& stored) {
  for (const std::uint32_t rank : stored.with_news()) with_news_.insert(worker_id(rank));
  subscribers_.insert(stored.subscribers().begin(), stored.subscribers().end());
  service_callers_.insert(stored.service_callers().begin(), stored.service_callers().end());
}

}  // namespace shardwire
