#include "actors/scheduler/absent_nodes.hpp"

namespace shardwire {
namespace {

// A live node dials every 100 ms.
constexpr Duration time_to_dial = std::chrono::milliseconds(500);
constexpr Duration join_delay = std::chrono::milliseconds(50);

bool is_server(const Member* member) {
  return member != nullptr && member->node.role == Role::server;
}

}  // namespace

// After a restart, send nothing until the servers have had time to dial. Their handshakes show
// whether the stored state is outdated.
AbsentNodes::AbsentNodes(SchedulerState& state, Handlers handlers)
    : state_(state),
      handlers_(std::move(handlers)),
      absent_(state.decisions.restored_peers().begin(), state.decisions.restored_peers().end()) {
  state.decisions.when_write_fails = handlers_.abandon;
  state.decisions.when_unknown_peer_dials = std::bind_front(&AbsentNodes::on_unknown_peer, this);
  if (!state.decisions.is_on()) return;
  opening_ = after(count(Role::server) == 0 ? Duration() : time_to_dial,
                   [this] { state_.decisions.open(); });
  for (const PeerId peer : absent_) {
    if (state.members.find(peer) == nullptr) possible_applicants_.insert(peer);
  }
  if (state.is_ending) start_workers_time();
  // A server may only be slow to find our new address, and to give it up is to drop its rows.
  servers_due_ = after(*state.context.settings.timeout, [this] {
    give_up([](const Member*) { return true; }, "did not come back after the scheduler's restart");
  });
}

Alarm AbsentNodes::after(Duration time, Task task) const {
  return state_.context.at(state_.context.loop.now() + time, std::move(task));
}

std::size_t AbsentNodes::count(Role role) const {
  return std::ranges::count_if(absent_, [&](PeerId peer) {
    const Member* member = state_.members.active(peer);
    return member != nullptr && member->node.role == role;
  });
}

void AbsentNodes::start_workers_time() {
  workers_due_ = after(state_.members.shape().dead_after, [this] {
    possible_applicants_.clear();
    const std::set<int> needed = state_.members.needed_servers();
    give_up(
        [&](const Member* member) {
          return !is_server(member) || !needed.contains(member->node.rank);
        },
        "did not come back after the scheduler's restart");
  });
}

void AbsentNodes::on_link_up(PeerId peer) {
  if (!std::exchange(has_heard_from_anyone_, true) && !absent_.empty()) start_workers_time();
  if (absent_.erase(peer) == 0 || !is_server(state_.members.active(peer))) return;
  has_heard_from_server_ = true;
  if (count(Role::server) == 0) state_.decisions.open();
}

void AbsentNodes::give_up(const std::function<bool(const Member*)>& is_given_up,
                          std::string_view why) {
  for (const PeerId peer : std::set(absent_)) {
    if (!is_given_up(state_.members.active(peer))) continue;
    absent_.erase(peer);
    PeerLost lost{peer,
                  failure(Code::unreachable, "{} {}", state_.endpoint.describe(peer).name, why),
                  started_};
    state_.endpoint.expel(peer, lost.cause);
    handlers_.on_lost(lost);
  }
}

bool AbsentNodes::is_server_absent(int rank) const {
  const std::vector<PeerId> shards = state_.members.peers(Role::server, rank);
  return !shards.empty() &&
         std::ranges::all_of(shards, [this](PeerId peer) { return absent_.contains(peer); });
}

// A server without a rank takes an absent one's only if none is vacant.
std::optional<int> AbsentNodes::server_replaced_by(const wire::JoinShard& join) const {
  if (join.has_rank()) {
    const auto rank = static_cast<int>(join.rank());
    return is_server_absent(rank) ? std::optional(rank) : std::nullopt;
  }
  for (const PeerId peer : state_.members.peers(Role::server)) {
    if (state_.members.find(peer)->server_id == join.server()) return std::nullopt;
  }
  std::optional<int> lowest;
  for (const int rank : state_.members.needed_servers()) {
    if (state_.members.peers(Role::server, rank).empty()) return std::nullopt;
    if (!lowest && is_server_absent(rank)) lowest = rank;
  }
  return lowest;
}

void AbsentNodes::join(const Request& request) {
  possible_applicants_.erase(request.from.peer);
  if (absent_.empty() || state_.endpoint.is_gone(request.from)) return handlers_.join(request);
  const ClusterMembership& members = state_.members;
  const wire::JoinShard& shard = request.frame.header.join_shard();
  const bool is_worker = request.frame.header.has_join_worker();
  const std::optional<int> replaced = is_worker ? std::nullopt : server_replaced_by(shard);
  const Duration patience = shard.has_rank() ? time_to_dial : members.shape().dead_after;
  const bool must_wait = is_worker ? !members.shape().is_standing() && absent_workers() != 0
                                   : replaced && state_.context.loop.now() < started_ + patience;
  if (must_wait) {
    delayed_joins_[request.from.peer] = after(join_delay, [this, request] {
      delayed_joins_.erase(request.from.peer);
      join(request);
    });
    return;
  }
  if (replaced)
    give_up(
        [&](const Member* member) { return is_server(member) && member->node.rank == replaced; },
        "did not come back after the scheduler's restart, and another server has come in its "
        "place");
  handlers_.join(request);
}

bool AbsentNodes::may_have_applicants() const {
  return !delayed_joins_.empty() || std::ranges::any_of(possible_applicants_, [this](PeerId peer) {
    return !state_.endpoint.is_gone({peer});
  });
}

Status AbsentNodes::delay_for_workers() const {
  if (has_heard_from_server_ || count(Role::server) == 0) return {};
  return {Code::unreachable, "no server has come back since the scheduler's restart"};
}

// The leftovers of an old job must not stop a scheduler that has nodes of its own.
void AbsentNodes::on_unknown_peer(const Status& cause, bool is_of_this_job) {
  const Status refusal = failure(
      Code::conflict,
      "the state folder {:?} does not fit a node that is still running: {}. The servers keep their "
      "rows, and wait for a scheduler with the right folder. To start afresh, stop them all first",
      *state_.context.settings.state_dir, cause.message());
  if (is_of_this_job) return handlers_.abandon(refusal);
  if (stranger_) return;
  stranger_ = after(2 * time_to_dial, [this, refusal] {
    has_heard_from_anyone_ ? state_.context.log.error("{}", refusal.message())
                           : handlers_.abandon(refusal);
  });
}

}  // namespace shardwire
