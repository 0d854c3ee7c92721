#include "actors/scheduler/server_watch.hpp"

#include "actors/protocol/streams.hpp"

namespace shardwire {
namespace {

constexpr int rounds_until_suspected = 6;
constexpr Duration time_to_reconnect = std::chrono::milliseconds(50);

}  // namespace

ServerWatch::ServerWatch(SchedulerState& state, Task on_change)
    : state_(state), on_change_(std::move(on_change)) {
  if (state_.members.shape().is_replicated()) run_round();
}

// Silence is counted in rounds, so a scheduler that was itself stalled suspects nobody.
void ServerWatch::run_round() {
  const std::chrono::milliseconds limit = *state_.context.settings.failover_after;
  next_round_ =
      state_.context.at(state_.context.loop.now() + (Duration(limit) / rounds_until_suspected),
                        [this] { run_round(); });
  if (std::exchange(is_report_due_, false)) on_change_();
  std::erase_if(
      hosts_, [this](const auto& entry) { return state_.members.active(entry.first) == nullptr; });
  for (const PeerId peer : state_.members.peers(Role::server)) {
    Host& host = hosts_[peer];
    if (!std::exchange(host.is_pinged, true)) {
      ping(peer);
    } else if (++host.silent_rounds >= rounds_until_suspected && host.suspicion.ok()) {
      host.suspicion = failure(Code::unreachable, "{} was silent for {} ms",
                               state_.endpoint.describe(peer).name, limit.count());
    }
    if (!host.suspicion.ok()) on_change_();
  }
}

void ServerWatch::ping(PeerId peer) {
  Outgoing request{.then = state_.context.then([this, peer](const Reply& reply) {
    const auto found = hosts_.find(peer);
    if (found == hosts_.end() || !reply.status.ok()) return;
    Host& host = found->second;
    host.is_pinged = false;
    host.silent_rounds = 0;
    if (!host.is_link_down && !std::exchange(host.suspicion, {}).ok()) on_change_();
  })};
  request.frame.header.set_stream(replication_stream);
  request.frame.header.mutable_ping();
  state_.endpoint.request(peer, std::move(request));
}

void ServerWatch::on(const LinkChanged& change) {
  const Member* member = state_.members.active(change.peer);
  if (!state_.members.shape().is_replicated() || member == nullptr ||
      member->node.role != Role::server)
    return;
  Host& host = hosts_[change.peer];
  if (change.state == LinkChanged::State::up) {
    host.is_link_down = false;
    host.reconnect_due = {};
  } else if (change.state == LinkChanged::State::broken &&
             !std::exchange(host.is_link_down, true)) {
    host.reconnect_due = state_.context.at(
        state_.context.loop.now() + time_to_reconnect,
        [this, &host, cause = within("the link to " + change.name + " broke", change.cause)] {
          host.suspicion = cause;
          on_change_();
        });
  }
}

Status ServerWatch::suspicion_of(PeerId host) const {
  const auto found = hosts_.find(host);
  return found == hosts_.end() ? Status() : found->second.suspicion;
}

bool ServerWatch::is_answering(PeerId host) const {
  const auto found = hosts_.find(host);
  return found == hosts_.end() || (found->second.suspicion.ok() && !found->second.is_link_down &&
                                   found->second.silent_rounds <= 1);
}

}  // namespace shardwire
