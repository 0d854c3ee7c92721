// The part of `Admission` that lets servers in, one shard at a time.
#include "actors/config/settings.hpp"
#include "actors/protocol/revisions.hpp"
#include "actors/scheduler/admission.hpp"
#include "actors/scheduler/ranks.hpp"

namespace shardwire {

Status Admission::join_shard(const ReturnAddress& from, wire::JoinShard join, bool may_postpone) {
  ClusterMembership& members = state_.members;
  PeerInfo server = state_.endpoint.describe(from.peer);
  server.name = "this server";
  if (Status status = check_is_up_to_date(server); !status.ok()) return status;
  if (Status status = complete_addresses(from.peer, *join.mutable_offer()); !status.ok())
    return status;
  const Result<std::uint32_t> rank = rank_for_shard(join, may_postpone);
  if (!rank.ok()) return rank.status();

  const NodeId node{Role::server, static_cast<int>(rank.value()), static_cast<int>(join.index())};
  state_.endpoint.rename(from.peer, to_string(node));
  state_.context.log.info("{} joined, at {}", to_string(node), *join.offer().addresses().rbegin());
  admit({.node = node,
         .peer = from.peer,
         .has_services = join.has_services(),
         .addresses = join.offer(),
         .server_id = join.server(),
         .server_shards = join.shard_count(),
         .machine = server.origin.is_another_host ? server.origin.host : ""},
        join.wanted_events());
  // With replicas, workers otherwise hear of a replacement only when it becomes a primary.
  if (members.shape().is_replicated() && join.has_services() && members.has_server(node.rank)) {
    state_.tell_all(Role::worker, state_.new_roster());
  }
  Frame welcome;
  wire::Roster& roster = *welcome.header.mutable_roster() = members.describe(false);
  roster.set_rank(rank.value());
  roster.mutable_fenced()->Add(members.fenced().begin(), members.fenced().end());
  if (members.routing_epoch() != first_routing_epoch)
    *roster.mutable_own_units() = members.units_of(node);
  state_.endpoint.reply(from, std::move(welcome));
  return {};
}

// The first shard of a server to arrive gets a rank for all of them.
Result<std::uint32_t> Admission::rank_for_shard(const wire::JoinShard& join,
                                                bool may_postpone) const {
  ClusterMembership& members = state_.members;
  const Status malformed(Code::protocol_error, "that shard cannot join");
  if (join.index() >= join.shard_count()) return malformed;
  std::set<int> taken;
  std::size_t all_shards = join.shard_count();
  for (const PeerId peer : members.peers(Role::server)) {
    const Member& shard = *members.find(peer);
    if (shard.server_id == join.server()) {
      const Member* same =
          members.find({Role::server, shard.node.rank, static_cast<int>(join.index())});
      if (shard.server_shards != join.shard_count() || (same != nullptr && same->is_active()))
        return malformed;
      return static_cast<std::uint32_t>(shard.node.rank);
    }
    if (taken.insert(shard.node.rank).second) all_shards += shard.server_shards;
  }

  auto rank = rank_for_server(join, taken, may_postpone);
  if (!rank.ok()) return rank;
  const Member* dead = members.find({Role::server, static_cast<int>(rank.value())});
  if (members.has_started() && members.needed_servers().contains(static_cast<int>(rank.value())) &&
      dead->server_shards != join.shard_count()) {
    return failure(Code::refused, "server {} had {} shards, so its replacement cannot have {}",
                   rank.value(), dead->server_shards, join.shard_count());
  }
  if (all_shards > members.shape().partitions) {
    return failure(Code::refused, "{} shards need as many partitions, but the job has {}",
                   all_shards, members.shape().partitions);
  }
  return rank;
}

// A server fills a vacancy if it can. Otherwise it is added, either because it asks for that, or
// because drains have left the job with fewer servers than it began with.
Result<std::uint32_t> Admission::rank_for_server(const wire::JoinShard& join,
                                                 const std::set<int>& taken,
                                                 bool may_postpone) const {
  const ClusterMembership& members = state_.members;
  for (const int rank : members.needed_servers()) {
    if (!taken.contains(rank) && (!join.has_rank() || std::cmp_equal(join.rank(), rank)))
      return static_cast<std::uint32_t>(rank);
  }
  const std::uint32_t count = join.adds() ? max_workers : members.shape().servers;
  auto rank = pick_rank("server", join, taken.size(), count, [&](std::uint32_t candidate) {
    return taken.contains(static_cast<int>(candidate));
  });
  if (!rank.ok() && !join.adds() && members.has_started() && members.has_all_servers())
    return failure(Code::refused, "{}; to give it another server, pass --add",
                   too_late().message());
  if (!rank.ok()) return rank;
  // It may have come to replace a server whose death is about to be declared.
  if (may_postpone && is_death_pending()) return too_late();
  for (const auto& [peer, worker] : waiting_) {
    if (state_.endpoint.describe(peer).revision < protocol_revision)
      return failure(Code::refused, "cannot add a server: worker {} runs an older Shardwire",
                     worker.rank);
  }
  const Status resizable = join.has_services()
                               ? Status(Code::refused, "it has services, whose state cannot move")
                               : members.check_resizable(state_.endpoint);
  return resizable.ok() ? rank : within("cannot add a server", resizable);
}

}  // namespace shardwire
