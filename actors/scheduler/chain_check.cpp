#include "actors/scheduler/chain_check.hpp"

namespace shardwire {

// Each request's target in the fan-out is the host to blame.
ChainCheck::ChainCheck(SchedulerState& state, const ShardCopies& copies,
                       const ChainEditor::Chain& wanted, Task then)
    : term_(copies.term), wanted_(wanted) {
  fan_out_ = state.gather([this, then = std::move(then)](FanOut::Answers& answers) {
    for (const FanOut::Answer& answer : answers) {
      // A node that has gone objects to nothing.
      if (!answer.status.ok() && answer.fate == Reply::Fate::answered)
        objection_ = {answer.target, answer.status};
    }
    then();
  });
  const auto ask = [&](PeerId dialer, PeerId host, PeerId blamed) {
    wire::Header request;
    *request.mutable_ping_shards()->add_shards() =
        ClusterMembership::describe(*state.members.find(host));
    state.endpoint.request(dialer, {.frame = {std::move(request)}, .then = fan_out_.add(blamed)});
  };
  const PeerId primary = wanted.front().peer;
  const bool is_handover = primary != copies.chain.front().peer;
  for (std::size_t i = 1; i < wanted.size(); ++i) {
    if (wanted[i].predecessor != wanted[i - 1].peer)
      ask(wanted[i - 1].peer, wanted[i].peer, is_handover && i == 1 ? primary : wanted[i].peer);
  }
  if (!is_handover) return;
  for (const PeerId worker : state.members.peers(Role::worker)) ask(worker, primary, primary);
}

bool ChainCheck::is_for(const ShardCopies& copies, const ChainEditor::Chain& wanted) const {
  constexpr auto peer = &ShardCopies::Copy::peer;
  return term_ == copies.term && std::ranges::equal(wanted_, wanted, {}, peer, peer);
}

}  // namespace shardwire
