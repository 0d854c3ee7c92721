#include "actors/scheduler/cluster_monitor_actor.hpp"

namespace shardwire {
namespace {

// A node that does not report within this time is shown as silent.
constexpr Duration report_time = std::chrono::seconds(1);

}  // namespace

void ClusterMonitorActor::on(TakeSnapshot& message) {
  if (state_.is_ending) return message.result->set_value(snapshot());
  const auto pending = pending_.insert(pending_.end(), {std::move(message.result), {}});
  pending->nodes = FanOut(context(), [this, pending](FanOut::Answers& answers) {
    for (const auto& [peer, fate, status, header] : answers) {
      const Member* member = state_.members.active(peer);
      if (member == nullptr) continue;
      if (status.ok()) latest(*member) = header.node_survey();
      latest(*member).set_state(status.ok() ? NodeMetrics::UP : NodeMetrics::SILENT);
    }
    pending->result->set_value(snapshot());
    pending_.erase(pending);
  });
  wire::Header request;
  request.set_stream(metrics_stream);
  request.mutable_survey();
  for (const auto& [node, member] : state_.members.all()) {
    if (member.is_active())
      pending->nodes.send(state_.endpoint, member.peer, request, loop().now() + report_time);
  }
}

void ClusterMonitorActor::on(Request& request) {
  if (!request.frame.header.is_post())
    return state_.endpoint.reply(request.from, unknown_request());
  if (const Member* member = state_.members.find(request.from.peer))
    latest(*member) = request.frame.header.node_survey();
}

void ClusterMonitorActor::on(Stop& /*stop*/) {
  for (const Pending& pending : std::exchange(pending_, {})) pending.result->set_value(snapshot());
}

NodeMetrics& ClusterMonitorActor::latest(const Member& member) {
  auto& [peer, metrics] = latest_[member.node];
  if (std::exchange(peer, member.peer) != member.peer) metrics.Clear();  // It is a replacement.
  if (member.is_active()) return metrics;
  metrics.set_state(member.state == Member::State::left ? NodeMetrics::LEFT : NodeMetrics::DEAD);
  if (member.state == Member::State::left || state_.members.shape().is_replicated())
    metrics.clear_tables();  // Other shards have its rows.
  metrics.clear_waiting();
  metrics.clear_under_way();
  metrics.clear_unanswered();
  metrics.clear_unreachable();
  return metrics;
}

MetricsSnapshot ClusterMonitorActor::snapshot() {
  MetricsSnapshot all;
  all.set_uptime_ns((loop().now() - started_).count());
  const auto add = [&](const NodeId& node, const NodeMetrics& metrics) {
    NodeMetrics& entry = *all.add_nodes() = metrics;
    entry.set_node(node_name(node));
    if (node.role == Role::server) entry.set_shard(node.shard);
    entry.set_barrier_delay_ns(state_.stragglers.delays[node].count());
  };
  NodeMetrics own = metrics_of({&state_.endpoint});
  own.MergeFrom(*service_metrics_);
  state_.monitor.add_to(own);
  add({Role::scheduler}, own);
  for (const auto& [node, member] : state_.members.all()) {
    latest(member).set_name_space(printable(member.name_space));
    latest(member).set_partitions(0);
    latest(member).clear_primaries();
    latest(member).clear_backups();
    latest(member).set_is_draining(node.role == Role::server &&
                                   state_.resize.draining.contains(node.rank));
  }
  const ShardMap& map = state_.members.map();
  for (std::uint32_t partition = 0; map.shards() != 0 && partition < map.partitions();
       ++partition) {
    if (const Member* host =
            state_.members.host_of(state_.members.owners()[map.owners()[partition]]))
      latest(*host).set_partitions(latest(*host).partitions() + 1);
  }
  add_copies(all);
  for (const auto& [node, member] : state_.members.all()) add(node, latest(member));
  all.set_routing_epoch(state_.members.routing_epoch());
  all.set_partitions_to_move(state_.resize.partitions_to_move);
  all.set_moved_rows(state_.resize.moved_rows);
  all.set_scheduler_restarts(state_.decisions.restarts());
  if (!settings().save_to->empty())
    all.set_unsaved_ns(
        (loop().now() - state_.automatic_saves.unsaved_since.value_or(loop().now())).count());
  for (const auto& [team, steps] : state_.team_steps) {
    MetricsSnapshot::Team& entry = *all.add_teams();
    entry.set_name(printable(team.name));
    entry.set_name_space(printable(team.name_space));
    entry.set_steps(steps);
  }
  add_barriers(all);
  add_troubles(all);
  return all;
}

void ClusterMonitorActor::add_copies(MetricsSnapshot& snapshot) {
  const std::uint32_t replicas = state_.members.shape().replicas;
  snapshot.set_replicas(replicas);
  snapshot.set_failovers(state_.failovers);
  for (const auto& [shard, copies] : state_.members.copies()) {
    if (!state_.members.owns_rows(shard)) continue;
    for (const ShardCopies::Copy& copy : copies.chain) {
      NodeMetrics& host = latest(*state_.members.find(copy.peer));
      if (copy.is_current)
        *(copy.link == 0 ? host.add_primaries() : host.add_backups()) = to_string(shard);
    }
    const auto current = static_cast<std::uint32_t>(copies.current());
    if (copies.is_building() || copies.is_handing_over)
      snapshot.set_copies_in_progress(snapshot.copies_in_progress() + 1);
    if (current >= replicas) continue;
    snapshot.set_missing_copies(snapshot.missing_copies() + replicas - current);
    const Status& why = current == 0 ? copies.outage : copies.last_failure;
    snapshot.add_troubles(fmt::format("{} has {} of {} copies{}{}", to_string(shard), current,
                                      replicas, why.ok() ? "" : ": ", printable(why.message())));
  }
}

void ClusterMonitorActor::add_barriers(MetricsSnapshot& snapshot) const {
  for (const Barrier* barrier : state_.stragglers.open) {
    MetricsSnapshot::Barrier& entry = *snapshot.add_barriers();
    entry.set_name(printable(barrier->name().name));
    entry.set_name_space(printable(barrier->name().name_space.value_or("")));
    entry.set_waited_ns((loop().now() - barrier->opened()).count());
    entry.set_entered(barrier->arrived());
    entry.set_expected(barrier->expected());
    for (const NodeId& node : barrier->absent()) entry.add_late(node_name(node));
  }
}

void ClusterMonitorActor::add_troubles(MetricsSnapshot& snapshot) {
  if (state_.is_ending) return snapshot.add_troubles(job_has_ended().message());
  const ClusterMembership& members = state_.members;
  const auto absent = members.shape().absent_from(
      all_servers_and_workers, [&](const NodeId& node) { return members.all().contains(node); });
  if (!absent.empty()) snapshot.add_troubles("waiting for " + list_nodes(absent));
  if (const Status& last_failure = state_.resize.last_failure; !last_failure.ok())
    snapshot.add_troubles("rows cannot move: " + printable(last_failure.message()));
  if (const Status& last_failure = state_.automatic_saves.last_failure; !last_failure.ok())
    snapshot.add_troubles(printable(last_failure.message()));
  for (const auto& [node, member] : members.all()) {
    if (node.role == Role::worker && members.shape().is_standing())
      continue;  // Clients come and go.
    const NodeMetrics& metrics = latest(member);
    if (metrics.state() == NodeMetrics::SILENT)
      snapshot.add_troubles(to_string(node) + " does not answer");
    for (const std::string& peer : metrics.unreachable())
      snapshot.add_troubles(fmt::format("{} cannot reach {}", to_string(node), peer));
    if (member.state == Member::State::dead && node.shard == 0)
      snapshot.add_troubles(
          fmt::format("{} is dead: {}", node_name(node), printable(member.cause.message())));
  }
}

}  // namespace shardwire
