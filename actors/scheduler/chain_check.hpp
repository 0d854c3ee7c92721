#pragma once

#include "actors/scheduler/chain_editor.hpp"

namespace shardwire {

/// Tries the links that a chain would need, before a shard that is well is given that chain. Each
/// host must reach its new successor, and all workers a new primary.
class ChainCheck {
 public:
  struct Objection {
    PeerId host;  ///< The one that the shard should do without.
    Status cause;
  };

  /// `then` runs once `has_ended`.
  ChainCheck(SchedulerState& state, const ShardCopies& copies, const ChainEditor::Chain& wanted,
             Task then);

  bool is_for(const ShardCopies& copies, const ChainEditor::Chain& wanted) const;
  bool has_ended() const { return !fan_out_.is_open(); }
  const std::optional<Objection>& objection() const { return objection_; }

 private:
  std::uint64_t term_;
  ChainEditor::Chain wanted_;
  FanOut fan_out_;
  std::optional<Objection> objection_;
};

}  // namespace shardwire
