#pragma once

#include "actors/shard/moved_rows.hpp"

namespace shardwire {

/// Walks the rows and admission counts of some tables, for a copy that also gets the records of all
/// changes meanwhile. It holds only a position, so tables may be dropped or replaced at any time.
class TableWalk {
 public:
  explicit TableWalk(std::deque<std::uint64_t> tables) : tables_(std::move(tables)) {}

  bool has_ended() const { return tables_.empty(); }

  /// About `bytes` worth of frames, which must be sent before anything else changes. It gives none
  /// while its table is being loaded. Throws std::bad_alloc or `Error`.
  std::deque<Frame> next(ShardState& state, std::size_t bytes, const SegmentPool* pool) {
    std::deque<Frame> frames;
    while (frames.empty() && !tables_.empty()) {
      const std::uint64_t id = tables_.front();
      const auto found = state.tables.find(id);
      if (found != state.tables.end() && found->second.is_loading) break;
      if (found == state.tables.end() || !found->second.rows || partition_ == state.partitions) {
        tables_.pop_front();
        position_ = partition_ = 0;
        continue;
      }
      TableShard& table = found->second;
      if (const std::vector<Key> keys = table.rows->next_keys(position_, bytes); !keys.empty())
        frames.push_back(records_of(id, table, keys, {}, pool));
      if (frames.empty()) append_sketch(id, table, partition_++, frames);
    }
    return frames;
  }

 private:
  std::deque<std::uint64_t> tables_;
  ScanPosition position_ = 0;
  std::uint32_t partition_ = 0;  // The next whose admission counts are due, after all the rows.
};

}  // namespace shardwire
