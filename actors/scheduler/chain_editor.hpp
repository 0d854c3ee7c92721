#pragma once

#include "actors/scheduler/catalog.hpp"

namespace shardwire {

/// Gives a shard a new chain of copies: it begins a term, tells each host its place, and tells the
/// workers if the primary is another.
class ChainEditor {
 public:
  using Chain = std::vector<ShardCopies::Copy>;

  ChainEditor(SchedulerState& state, const Catalog& catalog) : state_(state), catalog_(catalog) {}

  /// New copies have a `since` of 0. An unfinished copy is left out if its predecessor changes.
  /// Returns whether the primary has changed. This ends a handover, as done if `is_handover`.
  bool edit(const NodeId& shard, Chain chain, bool is_handover = false);
  void begin_handover(const NodeId& shard);
  /// Sends the workers the new primaries since the last call, in one message.
  void tell_workers();

 private:
  void tell_hosts(const NodeId& shard, bool follows_handover);
  wire::Chain order_for(const NodeId& shard, std::size_t position) const;
  void send(PeerId host, wire::Chain order);

  SchedulerState& state_;
  const Catalog& catalog_;
  wire::Header news_;
};

}  // namespace shardwire
