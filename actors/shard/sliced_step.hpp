#pragma once

#include "actors/shard/disposal.hpp"
#include "actors/shard/shard_state.hpp"

namespace shardwire {

/// A synchronous step on one shard. It can take minutes, so the shard applies it in slices and
/// keeps its heartbeats going. Each of its tables is busy from the start until that table is done,
/// so no request sees a part of the step. The tables must stay in `state` meanwhile.
class SlicedStep {
 public:
  SlicedStep(const ReturnAddress& from, const wire::Step& step, ShardState& state,
             Disposal& disposal);

  /// Applies about so many bytes of gradients. Returns whether the step has ended.
  bool apply_slice(std::size_t bytes);

  const ReturnAddress& from() const { return from_; }
  /// The first failure. The other tables have taken their step all the same.
  Status outcome() const;

 private:
  ReturnAddress from_;
  Disposal& disposal_;
  std::vector<TableShard*> tables_;
  std::size_t tables_done_ = 0;
  // Not a Status, since making one needs memory, and the failure may be that there is none.
  std::exception_ptr first_error_;
  const TableShard* first_failed_ = nullptr;
};

}  // namespace shardwire
