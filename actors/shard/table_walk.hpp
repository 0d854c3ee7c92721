#pragma once

#include "actors/shard/moved_rows.hpp"

namespace shardwire {

/// Walks the rows, admission counts and staged gradients of some tables, for a copy that also gets
/// the records of all changes meanwhile. It holds only a position, so tables may be dropped or
/// replaced at any time.
class TableWalk {
 public:
  TableWalk(std::deque<std::uint64_t> tables, bool with_staged)
      : tables_(std::move(tables)), with_staged_(with_staged) {}

  bool has_ended() const { return tables_.empty(); }

  /// About `bytes` worth of frames, which must be sent before anything else changes. It gives none
  /// while it has to wait for a load or a step. Throws std::bad_alloc or `Error`.
  std::deque<Frame> next(ShardState& state, std::size_t bytes, const SegmentPool* pool);

 private:
  struct Position {
    ScanPosition rows = 0;
    std::uint32_t sketch_partition = 0;
    StagedUpdates::Cursor staged{};
  };

  std::deque<std::uint64_t> tables_;
  bool with_staged_;
  Position position_;
};

}  // namespace shardwire
