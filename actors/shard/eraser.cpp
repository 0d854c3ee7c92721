#include "actors/shard/eraser.hpp"

namespace shardwire {

void Eraser::erase(std::uint64_t table, PartitionSet partitions, Task then) {
  TableShard& shard = state_.tables.at(table);
  shard.staged.erase_if([&](Key key) { return shard.is_in(partitions, key); });
  for (std::uint32_t i = 0; shard.rows->sketch() != nullptr && i < partitions.size(); ++i) {
    if (partitions[i]) shard.rows->sketch()->drop(i);
  }
  if (jobs_.empty()) next_slice_ = context_.at(context_.loop.now(), [this] { run_slice(); });
  jobs_.push_back({table, std::move(partitions), std::move(then)});
}

void Eraser::run_slice() {
  if (jobs_.empty()) return;
  const Time started = context_.loop.now();
  // The alarm is set first, so that the work goes on even if this slice runs out of memory.
  next_slice_ = context_.at(started + std::chrono::milliseconds(10), [this] { run_slice(); });
  const bool has_ended = erase_some(jobs_.front());
  const Time now = context_.loop.now();
  next_slice_ = context_.at(now + (now - started), [this] { run_slice(); });
  if (!has_ended) return;
  const Task then = std::move(jobs_.front().then);
  jobs_.pop_front();
  then();
}

bool Eraser::erase_some(Job& job) {
  constexpr std::size_t slice_keys = 2048;
  const auto found = state_.tables.find(job.table);
  if (found == state_.tables.end()) return true;
  TableShard& table = found->second;
  // A load may have replaced the rows that were being cleared. The new ones must stay.
  if (!table.rows || (!table.is_being_cleared && table.own_partitions == nullptr)) return true;
  const std::size_t slice_bytes = slice_keys * (sizeof(Key) + table.rows->layout().bytes());
  const ScanPosition end = table.rows->partitioner().end();
  for (std::size_t erased = 0; job.position < end && erased < slice_keys;) {
    const auto partition = static_cast<std::uint32_t>(job.position >> position_bits);
    if (!job.partitions[partition] || table.rows->size_of(partition) == 0) {
      job.position = ScanPosition{partition + 1} << position_bits;
      continue;
    }
    const ScanRange range = table.rows->range_from(job.position, slice_bytes);
    table.rows->apply({Write::Kind::erase, range.keys}).value();
    job.position = range.next;
    erased += range.keys.size() + 1;
  }
  if (table.own_partitions != nullptr) table.rows->set_share(*table.own_partitions);
  return job.position == end;
}

}  // namespace shardwire
