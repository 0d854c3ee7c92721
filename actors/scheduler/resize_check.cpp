#include "actors/scheduler/resize_check.hpp"

#include "proto/failure.hpp"

namespace shardwire {

ResizeCheck::ResizeCheck(SchedulerState& state, std::vector<NodeId> wanted, std::set<int> newcomers)
    : state_(state), wanted_(std::move(wanted)), newcomers_(std::move(newcomers)) {
  wire::Header request;
  request.mutable_measure_tables();
  fan_out_ = state_.ask_owners(request, [this](FanOut::Answers& answers) {
    std::uint64_t bytes = 0;
    for (const FanOut::Answer& answer : answers) bytes += answer.header.table_bytes();
    ask_servers(bytes);
  });
}

// Each request's target in the fan-out is the rank of the server that it is about.
void ResizeCheck::ask_servers(std::uint64_t table_bytes) {
  fan_out_ = state_.gather([this](FanOut::Answers& answers) {
    Objections objections;
    for (const FanOut::Answer& answer : answers) {
      // A node that has gone objects to nothing.
      if (!answer.status.ok() && answer.fate == Reply::Fate::answered)
        objections.emplace(static_cast<int>(answer.target), answer.status);
    }
    outcome_ = std::move(objections);
  });
  ClusterMembership& members = state_.members;
  const auto ask = [this](PeerId peer, const wire::Header& request, int rank) {
    state_.endpoint.request(peer, {.frame = {request}, .then = fan_out_.add(rank)});
  };
  for (const NodeId& shard : wanted_) {
    const Member& first = *members.find(shard);
    if (shard.shard != 0 || !first.is_active()) continue;
    wire::Header request;
    request.set_check_room(table_bytes / wanted_.size() * first.server_shards *
                           members.shape().replicas);
    ask(first.peer, request, shard.rank);
    if (!newcomers_.contains(shard.rank)) continue;
    for (const PeerId peer : members.peers(Role::server, shard.rank))
      *request.mutable_ping_shards()->add_shards() =
          ClusterMembership::describe(*members.find(peer));
    for (const PeerId worker : members.peers(Role::worker)) ask(worker, request, shard.rank);
  }
}

}  // namespace shardwire
