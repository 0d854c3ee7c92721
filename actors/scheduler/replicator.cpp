#include "actors/scheduler/replicator.hpp"

namespace shardwire {
namespace {

constexpr Duration first_avoidance = std::chrono::milliseconds(500);
constexpr int max_avoidance_doublings = 7;

}  // namespace

// After a restart it goes on with the stored chains, and calls off their handovers.
Replicator::Replicator(SchedulerState& state, const Catalog& catalog, OnNewPrimary on_new_primary)
    : state_(state), editor_(state, catalog), on_new_primary_(std::move(on_new_primary)) {
  for (const auto& [shard, copies] : all_) {
    state_.primaries.adopt(state_.members.describe_primary(shard),
                           state_.members.address_of(shard).peer);
    if (copies.is_handing_over) editor_.edit(shard, copies.chain);
  }
}

void Replicator::on_report(PeerId host, const wire::CopyReport& report) {
  const auto found = all_.find(home_of(report.shard()));
  if (found == all_.end()) return;
  auto& [shard, copies] = *found;
  has_work_ = true;
  if (report.kind() == wire::CopyReport::READY_TO_HAND_OVER) {
    if (copies.is_handing_over && report.term() == copies.term) finish_handover(shard);
    return;
  }
  const auto next = std::ranges::find(copies.chain, host, &Copy::predecessor);
  if (next == copies.chain.end() || next->link != report.term()) return;
  if (report.kind() == wire::CopyReport::SUCCESSOR_IS_CURRENT) {
    next->is_current = true;
    return state_.context.log.info("{} has a new copy on {}", to_string(shard),
                                   node_name(next->host));
  }
  // While the scheduler was away, one silent copy may have made all before it report their
  // successors. So such a successor gets a new link, and is removed only if that fails too.
  const Status cause = from_wire(report.cause());
  if (next->link <= restored_term_ && next->is_current && cause.code() == Code::timed_out &&
      state_.members.shape().replicas > 2) {
    ChainEditor::Chain chain = copies.chain;
    chain[next - copies.chain.begin()].predecessor = 0;
    editor_.edit(shard, std::move(chain));
    return;
  }
  // A copy that could not record a change has not answered for it. So the later copies lack nothing
  // that counts, and it is the one to go.
  const bool blames_itself = report.kind() == wire::CopyReport::CANNOT_RECORD && next->is_current;
  const PeerId failed = blames_itself ? host : next->peer;
  avoid(shard, failed, cause);
  remove_copies(shard, [failed](const Copy& copy) { return copy.peer == failed; }, cause);
}

void Replicator::avoid(const NodeId& shard, PeerId host, const Status& cause) {
  has_work_ = true;
  all_.at(shard).last_failure = cause;
  Avoided& avoided = avoided_[shard];
  const int doublings = std::min(avoided.failures_in_a_row[host]++, max_avoidance_doublings);
  avoided.hosts[host] = state_.context.at(
      state_.context.loop.now() + (first_avoidance * (1 << doublings)), [this, &avoided, host] {
        has_work_ = true;
        avoided.hosts.erase(PeerId{host});  // A copy, because this destroys the running function.
      });
}

void Replicator::on_server_gone(int rank, const Status& cause) {
  std::vector<NodeId> drained;
  for (const auto& [shard, copies] : all_) {
    if (cause.ok() && shard.rank == rank) {
      drained.push_back(shard);
    } else {
      remove_copies(shard, [rank](const Copy& copy) { return copy.host.rank == rank; }, cause);
    }
  }
  for (const NodeId& shard : drained) erase(shard);
  state_.members.update_outage();
}

void Replicator::remove_copies(const NodeId& shard,
                               const std::function<bool(const Copy&)>& is_removed,
                               const Status& cause) {
  ShardCopies& copies = all_.at(shard);
  ChainEditor::Chain chain = copies.chain;
  if (std::erase_if(chain, is_removed) == 0) return;
  has_work_ = true;
  copies.failed_server = copies.chain.front().host.rank;
  const bool is_lost = chain.empty() || !chain.front().is_current;
  if (is_lost) {
    chain.clear();
    copies.outage = failure(Code::data_lost,
                            "all copies of {} have died ({}); start a server if none is left, and "
                            "load a checkpoint or accept the loss",
                            to_string(shard), cause.message());
    if (state_.members.owns_rows(shard)) state_.context.log.error("{}", copies.outage.message());
  }
  if (!editor_.edit(shard, std::move(chain)))
    return state_.context.log.warn("{} has lost a backup: {}", to_string(shard), cause.message());
  state_.last_failover = state_.context.loop.now();
  if (!is_lost) announce_failover(shard, cause);
  on_new_primary_(shard, is_lost ? copies.outage : Status());
}

void Replicator::announce_failover(const NodeId& shard, const Status& cause) {
  if (!state_.members.owns_rows(shard)) return;
  const NodeId& host = all_.at(shard).chain.front().host;
  ++state_.failovers;
  state_.context.log.warn("{} has failed over to {}: {}", to_string(shard), node_name(host),
                          cause.message());
  state_.publish(
      ShardFailedOver{{{Role::server, all_.at(shard).failed_server}, cause}, shard, host.rank});
}

// If no other copy answers either, the fault may be the scheduler's own.
void Replicator::remove_suspected(const NodeId& shard) {
  const ChainEditor::Chain& chain = all_.at(shard).chain;
  const auto is_suspected = [this](const Copy& copy) {
    return !watch_.suspicion_of(copy.peer).ok();
  };
  const auto can_go_on = [this](const Copy& copy) {
    return copy.is_current && watch_.is_answering(copy.peer);
  };
  const auto first = std::ranges::find_if(chain, is_suspected);
  if (first != chain.end() && std::ranges::any_of(chain, can_go_on))
    remove_copies(shard, is_suspected, watch_.suspicion_of(first->peer));
}

void Replicator::advance(bool may_hand_over) {
  ClusterMembership& members = state_.members;
  if (!members.shape().is_replicated() || !members.has_started()) return;
  const Inputs inputs{members.server_changes(), members.routing_epoch(), state_.resize.draining,
                      may_hand_over};
  if (!std::exchange(has_work_, false) && inputs == inputs_) return editor_.tell_workers();
  inputs_ = inputs;

  const Placement placement(state_, watch_);
  for (const PeerId peer : members.peers(Role::server)) {
    const NodeId& home = members.find(peer)->node;
    if (!all_.contains(home) && members.has_server(home.rank)) all_[home];
  }
  for (const NodeId& owner : members.owners()) all_[owner];
  for (auto& [shard, copies] : all_) {
    remove_suspected(shard);
    const auto& avoided = avoided_[shard].hosts;
    const bool is_empty = copies.chain.empty();
    const std::vector<const Member*> hosts = placement.hosts_for(
        shard, [&](PeerId host) { return !is_empty && avoided.contains(host); });
    if (is_empty) create(shard, hosts);
    is_unused(shard) ? retire(shard) : reconcile(shard, hosts, may_hand_over);
    copies.is_complete = copies.current() >= placement.possible_copies();
  }
  members.update_outage();
  editor_.tell_workers();
}

// A new shard is empty, and so is one whose copies have all died. So all copies are current.
void Replicator::create(const NodeId& shard, const std::vector<const Member*>& hosts) {
  ShardCopies& copies = all_.at(shard);
  if (hosts.empty() && copies.term != 0) return;
  if (hosts.empty())
    copies.outage = failure(Code::unreachable, "no server answers for {}", to_string(shard));
  ChainEditor::Chain chain;
  for (const Member* host : hosts) chain.push_back({host->node, host->peer, true});
  editor_.edit(shard, std::move(chain));
  if (hosts.empty()) return;
  if (const Status loss = std::exchange(copies.outage, {}); loss.code() == Code::data_lost)
    announce_failover(shard, loss);
}

// One change at a time: first the missing copies, then the primary, and then the surplus copies.
void Replicator::reconcile(const NodeId& shard, const std::vector<const Member*>& hosts,
                           bool may_hand_over) {
  ShardCopies& copies = all_.at(shard);
  if (copies.chain.empty() || hosts.empty() || copies.is_handing_over) return;
  ChainEditor::Chain chain = copies.chain;
  const auto is_surplus = [&](const Copy& copy) {
    return std::ranges::count(hosts, copy.peer, &Member::peer) == 0;
  };
  const auto missing = std::ranges::find_if(hosts, [&](const Member* host) {
    return std::ranges::count(chain, host->peer, &Copy::peer) == 0;
  });
  const auto is_answering = [this](const Copy& copy) { return watch_.is_answering(copy.peer); };
  if (copies.is_building()) {
    if (!is_surplus(chain.back())) return;
    chain.pop_back();
  } else if (missing != hosts.end()) {
    chain.push_back({(*missing)->node, (*missing)->peer});
  } else if (!std::ranges::all_of(chain, is_answering)) {
    return watch_.report_next_round();
  } else if (chain.front().peer != hosts.front()->peer) {
    const auto next = std::ranges::find(chain, hosts.front()->peer, &Copy::peer);
    std::rotate(chain.begin(), next, next + 1);
    if (!may_hand_over || !passes_check(shard, chain)) return;
    after_handover_[shard] = std::move(chain);
    return editor_.begin_handover(shard);
  } else if (chain.size() > state_.members.shape().replicas) {
    chain.erase(std::ranges::find_if(chain, is_surplus));
    if (!passes_check(shard, chain)) return;
  } else {
    if (!avoided_[shard].hosts.empty()) return;
    copies.last_failure = {};
    avoided_[shard].failures_in_a_row.clear();
    return;
  }
  editor_.edit(shard, std::move(chain));
  has_work_ = true;
  state_.context.advance_again();
}

bool Replicator::passes_check(const NodeId& shard, const ChainEditor::Chain& wanted) {
  const ShardCopies& copies = all_.at(shard);
  if (const auto old = checks_.find(shard);
      old != checks_.end() && !old->second.is_for(copies, wanted))
    checks_.erase(old);
  const ChainCheck& check =
      checks_.try_emplace(shard, state_, copies, wanted, [this] { has_work_ = true; })
          .first->second;
  if (!check.has_ended()) return false;
  const std::optional<ChainCheck::Objection> objection = check.objection();
  checks_.erase(shard);
  if (!objection) return true;
  state_.context.log.warn("the copies of {} stay where they are: {}", to_string(shard),
                          objection->cause.message());
  avoid(shard, objection->host, objection->cause);
  return false;
}

void Replicator::finish_handover(const NodeId& shard) {
  ChainEditor::Chain chain = std::move(after_handover_.extract(shard).mapped());
  state_.context.log.info("{} is handed over to {}", to_string(shard),
                          node_name(chain.front().host));
  editor_.edit(shard, std::move(chain), true);
  on_new_primary_(shard, {});
}

bool Replicator::is_unused(const NodeId& shard) const {
  const Member* home = state_.members.find(shard);
  return !state_.members.owns_rows(shard) && (home == nullptr || !home->is_active());
}

// Workers may still resend requests to it, from before its last rows moved away.
void Replicator::retire(const NodeId& shard) {
  if (retiring_[shard].is_open()) return;
  retiring_[shard] =
      state_.ask_all(Role::worker, state_.new_roster(), [this, shard](FanOut::Answers&) {
        if (is_unused(shard)) erase(shard);
      });
}

void Replicator::erase(NodeId shard) {
  all_.at(shard).outage = failure(Code::unreachable, "{} has left the job", to_string(shard));
  editor_.edit(shard, {});
  all_.erase(shard);
  avoided_.erase(shard);
  checks_.erase(shard);
  after_handover_.erase(shard);
  retiring_.erase(shard);
}

}  // namespace shardwire
