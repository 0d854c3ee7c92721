#include "actors/scheduler/chain_editor.hpp"

namespace shardwire {

using Copy = ShardCopies::Copy;

bool ChainEditor::edit(const NodeId& shard, Chain chain, bool is_handover) {
  ShardCopies& copies = state_.members.copies().at(shard);
  const std::uint64_t term = copies.term = ++state_.last_term;
  for (std::size_t i = 0; i < chain.size(); ++i) {
    Copy& copy = chain[i];
    const PeerId predecessor = i == 0 ? 0 : chain[i - 1].peer;
    if (copy.since != 0 && copy.predecessor == predecessor) continue;
    if (copy.since != 0 && !copy.is_current) {
      chain.pop_back();
      break;
    }
    if (copy.since == 0) copy.since = term;
    copy.link = i == 0 ? 0 : term;
    copy.predecessor = predecessor;
  }
  const Chain old = std::exchange(copies.chain, std::move(chain));
  const auto primary_of = [](const Chain& all) { return all.empty() ? 0 : all.front().peer; };
  const bool has_new_primary = old.empty() || primary_of(old) != primary_of(copies.chain);
  if (has_new_primary) copies.primary_term = term;
  if (old.empty()) copies.first_term = term;
  copies.is_handing_over = false;

  wire::Chain removal;
  removal.set_shard(shard_id(shard));
  removal.set_term(term);
  for (const Copy& copy : old) {
    if (std::ranges::count(copies.chain, copy.peer, &Copy::peer) == 0) send(copy.peer, removal);
  }
  tell_hosts(shard, is_handover);
  if (!has_new_primary) return false;
  const wire::Primaries::Primary& primary = *news_.mutable_new_primaries()->add_primaries() =
      state_.members.describe_primary(shard);
  state_.primaries.adopt(primary, primary_of(copies.chain));
  return true;
}

void ChainEditor::begin_handover(const NodeId& shard) {
  ShardCopies& copies = state_.members.copies().at(shard);
  copies.term = ++state_.last_term;
  copies.is_handing_over = true;
  send(copies.chain.front().peer, order_for(shard, 0));
}

void ChainEditor::tell_hosts(const NodeId& shard, bool follows_handover) {
  const Chain& chain = state_.members.copies().at(shard).chain;
  for (std::size_t i = 0; i < chain.size(); ++i) {
    wire::Chain order = order_for(shard, i);
    order.set_follows_handover(follows_handover);
    send(chain[i].peer, std::move(order));
  }
}

wire::Chain ChainEditor::order_for(const NodeId& shard, std::size_t position) const {
  ClusterMembership& members = state_.members;
  const ShardCopies& copies = members.copies().at(shard);
  wire::Chain order;
  order.set_shard(shard_id(shard));
  order.set_term(copies.term);
  order.set_since(copies.chain[position].since);
  order.set_link(copies.chain[position].link);
  order.set_partitions(members.shape().partitions);
  if (const std::size_t later_copies = copies.chain.size() - position - 1; later_copies != 0) {
    const Copy& next = copies.chain[position + 1];
    wire::Chain::Successor& successor = *order.mutable_successor();
    *successor.mutable_host() = ClusterMembership::describe(*members.find(next.peer));
    successor.set_link(next.link);
    successor.set_is_new(!next.is_current);
    // The scheduler, and then the copy nearest to a silent one, should be the first to notice it.
    const auto limit = static_cast<std::size_t>(state_.context.settings.failover_after->count());
    successor.set_patience_ms(static_cast<std::uint32_t>(limit * (3 + (2 * later_copies)) / 4));
  }
  if (copies.first_term == copies.term && copies.outage.code() == Code::data_lost &&
      members.owns_rows(shard))
    for (wire::TableEntry& table : catalog_.all_entries())
      *order.add_lost_tables() = std::move(table);
  if (position != 0) return order;
  order.set_primary_term(copies.primary_term);
  order.set_hands_over(copies.is_handing_over);
  order.set_routing_epoch(members.routing_epoch());
  if (state_.resize.has_begun_a_move) *order.mutable_own_units() = members.units_of(shard);
  return order;
}

void ChainEditor::send(PeerId host, wire::Chain order) {
  wire::Header request;
  *request.mutable_chain() = std::move(order);
  state_.endpoint.request(host, {{std::move(request)}});
}

void ChainEditor::tell_workers() {
  if (news_.has_new_primaries()) state_.tell_all(Role::worker, std::exchange(news_, {}));
}

}  // namespace shardwire
