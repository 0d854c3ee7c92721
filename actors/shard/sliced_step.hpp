#pragma once

#include "actors/shard/disposal.hpp"
#include "actors/shard/shard_state.hpp"

namespace shardwire {

/// A synchronous step on one shard. It can take minutes, so the shard applies it in slices and
/// keeps sending heartbeats. Each table is busy from construction until its own updates are
/// applied, so no request sees a partial step. The tables must stay in `state` until the step ends.
class SlicedStep {
 public:
  SlicedStep(const ReturnAddress& from, const wire::Step& step, ShardState& state,
             Disposal& disposal);
  /// Only measures the tables' staged gradients, and keeps them.
  SlicedStep(const ReturnAddress& from, const wire::Numbers& tables, ShardState& state,
             Disposal& disposal);

  /// Applies about `bytes` bytes of gradients. Returns whether the step has ended.
  bool apply_slice(std::size_t bytes);

  const ReturnAddress& from() const { return from_; }
  /// The first table's failure, if any failed. The other tables have still taken their step.
  Status outcome() const;
  Frame reply() const;

 private:
  ReturnAddress from_;
  Disposal& disposal_;
  std::vector<TableShard*> tables_;
  std::vector<std::pair<std::uint64_t, double>> squared_norms_;  // With ids. Empty for a real step.
  std::size_t tables_done_ = 0;
  std::size_t tables_evicted_ = 0;
  // Not a Status, because creating one allocates, and the failure may be a lack of memory.
  std::exception_ptr first_error_;
  const TableShard* first_failed_ = nullptr;
};

}  // namespace shardwire
