#pragma once

#include "actors/scheduler/chain_check.hpp"
#include "actors/scheduler/placement.hpp"

namespace shardwire {

/// Keeps each shard's copies where `Placement` wants them. It removes those that fail, which may be
/// a failover, has new ones built, and hands shards back to their homes. docs/replicas.md has the
/// protocol. Without replicas it does nothing.
class Replicator {
 public:
  /// `loss` is ok unless all of the shard's copies have died.
  using OnNewPrimary = std::function<void(const NodeId& shard, const Status& loss)>;

  Replicator(SchedulerState& state, const Catalog& catalog, OnNewPrimary on_new_primary);

  void on(const LinkChanged& change) { watch_.on(change); }
  void on_report(PeerId host, const wire::CopyReport& report);
  /// Call once its shards are no longer active. An ok `cause` means that it was drained.
  void on_server_gone(int rank, const Status& cause);
  void stop() { watch_.stop(); }

  /// `may_hand_over`: no task and no move is running or waiting.
  void advance(bool may_hand_over);

 private:
  using Copy = ShardCopies::Copy;

  /// The hosts on which a shard's copies have lately failed.
  struct Avoided {
    std::map<PeerId, Alarm> hosts;
    /// By host, or servers that have died would lengthen the avoidance of a live one.
    std::map<PeerId, int> failures_in_a_row;
  };

  /// What the last pass went by.
  struct Inputs {
    std::uint64_t server_changes = 0;
    std::uint64_t routing_epoch = 0;
    std::set<int> draining;
    bool may_hand_over = false;
    bool operator==(const Inputs&) const = default;
  };

  void remove_copies(const NodeId& shard, const std::function<bool(const Copy&)>& is_removed,
                     const Status& cause);
  void remove_suspected(const NodeId& shard);
  void avoid(const NodeId& shard, PeerId host, const Status& cause);
  void create(const NodeId& shard, const std::vector<const Member*>& hosts);
  void reconcile(const NodeId& shard, const std::vector<const Member*>& hosts, bool may_hand_over);
  bool passes_check(const NodeId& shard, const ChainEditor::Chain& wanted);
  void finish_handover(const NodeId& shard);
  bool is_unused(const NodeId& shard) const;
  void retire(const NodeId& shard);
  void erase(NodeId shard);
  void announce_failover(const NodeId& shard, const Status& cause);

  SchedulerState& state_;
  std::map<NodeId, ShardCopies>& all_ = state_.members.copies();
  ChainEditor editor_;
  OnNewPrimary on_new_primary_;
  std::uint64_t restored_term_ = state_.last_term;
  bool has_work_ = false;
  Inputs inputs_;
  ServerWatch watch_{state_, [this] { has_work_ = true; }};
  std::map<NodeId, Avoided> avoided_;
  std::map<NodeId, ChainCheck> checks_;
  std::map<NodeId, ChainEditor::Chain> after_handover_;
  std::map<NodeId, FanOut> retiring_;
};

}  // namespace shardwire
