#include "actors/shard/eraser.hpp"

namespace shardwire {

void Eraser::erase(std::uint64_t table, PartitionSet partitions, Task then) {
  state_.tables.at(table).erase_extras(partitions);
  recorder_.note_erased_extras(table, &partitions, std::nullopt);
  if (jobs_.empty()) next_slice_ = context_.after_polling([this] { run_slice(); });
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
  ScanPosition next = job.position;
  const std::vector<Key> keys = table.rows->next_keys(next, slice_bytes, &job.partitions);
  table.rows->apply({Write::Kind::erase, keys}).value();
  job.position = next;
  if (table.own_partitions != nullptr) table.rows->set_share(*table.own_partitions);
  return job.position == table.rows->partitioner().end();
}

}  // namespace shardwire
