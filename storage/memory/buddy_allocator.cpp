#include "storage/memory/buddy_allocator.hpp"

#include <algorithm>
#include <cstdint>

namespace shardwire {

std::byte* BuddyAllocator::take(std::size_t size) {
  if (auto& blocks = free_of(size); !blocks.empty()) return blocks.extract(blocks.begin()).value();
  if (size == max_block_bytes) return arena_.take(size);
  std::byte* pair = take(2 * size);
  free_of(size).insert(pair + size);
  return pair;
}

void BuddyAllocator::give(std::byte* block, std::size_t size) {
  for (; size < max_block_bytes; size *= 2) {
    const bool is_upper = (reinterpret_cast<std::uintptr_t>(block) & size) != 0;
    std::byte* buddy = is_upper ? block - size : block + size;
    if (free_of(size).erase(buddy) == 0) break;
    block = std::min(block, buddy);
  }
  free_of(size).insert(block);
}

}  // namespace shardwire
