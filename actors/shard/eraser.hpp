#pragma once

#include <deque>

#include "actors/shard/recorder.hpp"

namespace shardwire {

/// Erases whole partitions of a shard's tables, in slices that take at most half of its time.
class Eraser {
 public:
  Eraser(const Context& context, ShardState& state, Recorder& recorder)
      : context_(context), state_(state), recorder_(recorder) {}

  /// Erases the staged gradients and admission counts at once, and then the rows. `then` runs in a
  /// later message. The table must have rows, and must not be in a step. Throws std::bad_alloc.
  void erase(std::uint64_t table, PartitionSet partitions, Task then);
  void stop() {
    jobs_.clear();
    next_slice_ = {};
  }

 private:
  struct Job {
    std::uint64_t table;
    PartitionSet partitions;
    Task then;
    ScanPosition position = 0;
  };

  void run_slice();
  /// Returns whether the job has ended.
  bool erase_some(Job& job);

  const Context& context_;
  ShardState& state_;
  Recorder& recorder_;
  std::deque<Job> jobs_;
  Alarm next_slice_;
};

}  // namespace shardwire
