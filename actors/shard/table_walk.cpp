#include "actors/shard/table_walk.hpp"

namespace shardwire {

std::deque<Frame> TableWalk::next(ShardState& state, std::size_t bytes, const SegmentPool* pool) {
  std::deque<Frame> frames;
  for (; !tables_.empty(); tables_.pop_front(), position_ = {}) {
    const std::uint64_t id = tables_.front();
    const auto found = state.tables.find(id);
    if (found == state.tables.end()) continue;
    TableShard& table = found->second;
    if (table.is_loading) break;
    if (!table.rows) continue;

    if (const std::vector<Key> keys = table.rows->next_keys(position_.rows, bytes); !keys.empty())
      frames.push_back(records_of(id, table, {keys}, pool));
    while (frames.empty() && position_.sketch_partition < state.partitions)
      append_sketch(id, table, position_.sketch_partition++, frames);
    if (!frames.empty() || (with_staged_ && table.is_busy())) break;
    if (!with_staged_) continue;
    if (const RowBatch batch = table.staged.scan(position_.staged); !batch.keys.empty()) {
      frames.push_back(staged_of(id, table, position_.staged.rank, batch.keys.span(), pool));
      break;
    }
  }
  return frames;
}

}  // namespace shardwire
