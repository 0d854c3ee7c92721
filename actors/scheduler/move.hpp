#pragma once

#include "actors/scheduler/catalog.hpp"
#include "actors/scheduler/rebalance.hpp"

namespace shardwire {

/// The scheduler's side of one move of rows. docs/resizing.md has the protocol. No task may run and
/// no table may be created or dropped until it has an outcome.
class Move {
 public:
  /// Both shards must have a host.
  Move(SchedulerState& state, const Catalog& catalog, std::uint64_t id, Rebalance plan);
  /// Ends a move that a restart has interrupted.
  Move(SchedulerState& state, const stored::Move& stored);
  void store(stored::Move& stored) const;

  /// Call whenever the shards are applying no step, and measuring no norm.
  void on_no_step();
  /// Fails the move, unless the new owner has taken over.
  void abort(const Status& cause);

  /// Whether the shards must not be sent a step or a measurement now.
  bool pauses_steps() const { return stage_ == Stage::sealing; }
  bool can_abort() const { return stage_ != Stage::ending; }
  const NodeId& source() const { return plan_.source; }
  const NodeId& target() const { return plan_.target; }
  /// Whether it failed because the target, which had no tables yet, cannot create them.
  bool was_target_unfit() const { return was_target_unfit_; }
  /// Set once both shards have cleaned up.
  const std::optional<Status>& outcome() const { return outcome_; }

 private:
  enum class Stage : std::uint8_t { copying, caught_up, sealing, ending };

  wire::Move order_for(const NodeId& shard) const;
  /// `then` runs if the request succeeds. Otherwise the move fails.
  void ask(const ShardAddress& shard, wire::Header request,
           std::function<void(const wire::Header&)> then);
  void copy();
  void end(const Status& outcome);
  void tell_shards(const Status& outcome);

  SchedulerState& state_;
  std::uint64_t id_;
  Rebalance plan_;
  ShardAddress source_;
  ShardAddress target_;
  Stage stage_ = Stage::copying;
  FanOut fan_out_;
  bool has_succeeded_ = false;
  bool was_target_unfit_ = false;
  std::optional<Status> outcome_;
};

}  // namespace shardwire
