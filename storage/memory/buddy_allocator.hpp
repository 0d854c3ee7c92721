#pragma once

#include <array>
#include <bit>
#include <set>

#include "storage/memory/arena.hpp"

namespace shardwire {

/// Allocates blocks whose sizes are powers of two, and merges freed neighbours. So when all of a
/// `KeyIndex`'s segments double, the new segments reuse the memory of the old.
class BuddyAllocator {
 public:
  static constexpr std::size_t max_block_bytes = std::size_t{512} << 10U;

  explicit BuddyAllocator(std::shared_ptr<MemoryLimit> limit) : arena_(std::move(limit)) {}

  /// A block is aligned to its size, and not zeroed. Both methods throw as `Arena` does.
  std::byte* take(std::size_t size);
  void give(std::byte* block, std::size_t size);

 private:
  std::set<std::byte*>& free_of(std::size_t size) { return free_[std::countr_zero(size)]; }

  std::array<std::set<std::byte*>, std::bit_width(max_block_bytes)> free_;
  Arena arena_;
};

}  // namespace shardwire
