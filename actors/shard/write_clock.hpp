#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace shardwire {

/// Counts an asynchronous table's steps for `Idle`: the updates and adds of its fastest worker. It
/// goes by the workers' own numbers, since a write need not have keys for every shard.
class WriteClock {
 public:
  /// Returns by how many steps a write advances the clock. Throws std::bad_alloc.
  std::uint64_t note(std::uint32_t rank, std::uint64_t write_number) {
    if (workers_.size() <= rank) workers_.resize(rank + 1);
    Worker& worker = workers_[rank];
    const std::uint64_t progress = write_number - worker.last_number;
    // A new worker's numbers may start anywhere. A worker's threads may send theirs out of order.
    const bool is_new = worker.steps == 0 || std::min(progress, -progress) > max_gap;
    if (!is_new && progress > max_gap) return 0;
    worker = {write_number,
              std::max(worker.steps + (is_new ? 1 : progress), steps_ - std::min(steps_, max_lag))};
    const std::uint64_t before = std::exchange(steps_, std::max(steps_, worker.steps));
    return steps_ - before;
  }

 private:
  struct Worker {
    std::uint64_t last_number = 0;
    std::uint64_t steps = 0;
  };

  static constexpr std::uint64_t max_gap = std::uint64_t{1} << 24U;
  // A slow worker is kept this close, so that the clock goes on when the faster ones stop.
  static constexpr std::uint64_t max_lag = 8;

  std::vector<Worker> workers_;  // By rank.
  std::uint64_t steps_ = 0;
};

}  // namespace shardwire
