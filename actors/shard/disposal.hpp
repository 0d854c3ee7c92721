#pragma once

#include "actors/actor/blocking_executor.hpp"
#include "actors/shard/shard_state.hpp"
#include "storage/memory/memory_reserve.hpp"

namespace shardwire {

/// Frees a shard's tables. Unmapping a large one takes seconds, so that is done off the loop, on a
/// thread that no save or load can hold up.
class Disposal {
 public:
  explicit Disposal(const Context& context) : executor_(context) {}

  /// `then` runs in the actor once the memory is free, which may be before this returns.
  void free(std::unique_ptr<RowTable> rows, StagedUpdates staged, const Task& then = [] {}) {
    if (deserves_thread((rows ? rows->held_bytes() : 0) + staged.held_bytes())) {
      try {
        auto garbage = std::make_shared<Garbage>(Garbage{std::move(rows), std::move(staged)});
        return executor_.run([freed_there = std::move(garbage)] {},
                             [then](const Status&) { then(); });
      } catch (const std::exception&) {
        // There is no memory for the thread. The exception has freed the rows here instead.
        return then();
      }
    }
    rows.reset();
    staged = {};
    then();
  }

  /// Drops a rank's staged gradients, in all partitions if `scope` is null.
  void discard_staged(TableShard& table, std::uint32_t rank, const PartitionSet* scope) {
    if (scope == nullptr || !table.rows) return free(nullptr, table.staged.take(rank));
    table.staged.erase_if([&](Key key) { return table.is_in(*scope, key); }, rank);
  }

  bool is_idle() const { return executor_.is_idle(); }

 private:
  struct Garbage {
    std::unique_ptr<RowTable> rows;
    StagedUpdates staged;
  };

  /// Under `ulimit -v`, the thread's malloc arena could take all that a small table gives back.
  static bool deserves_thread(std::size_t bytes) {
    constexpr std::size_t mib = std::size_t{1} << 20U;
    return bytes > 256 * mib || (bytes > 4 * mib && !MemoryReserve::has_limit());
  }

  BlockingExecutor executor_;
};

}  // namespace shardwire
