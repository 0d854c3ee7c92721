#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "storage/checkpoint/block.hpp"

namespace shardwire {

/// Finds a scan position's block in a step or two, whatever the number of blocks. If the blocks are
/// out of order, it still gives one of them.
class BlockFinder {
 public:
  /// `blocks` must not be empty. `end` is the end of all positions.
  BlockFinder(std::span<const Block> blocks, ScanPosition end) : blocks_(blocks) {
    while ((end >> shift_) > 2 * blocks.size()) ++shift_;
    std::uint32_t block = 0;
    for (ScanPosition slice = 0; slice <= (end >> shift_) + 1; ++slice) {
      while (block + 1 < blocks.size() && blocks[block + 1].position <= slice << shift_) ++block;
      firsts_.push_back(block);
    }
  }

  /// The last block that starts at or before `position`, or else the first.
  const Block& find(ScanPosition position) const {
    const std::uint32_t* const bounds = &firsts_[position >> shift_];
    const Block* first = &blocks_[bounds[0]];
    for (std::size_t count = bounds[1] - bounds[0] + 1; count > 1; count -= count / 2)
      first += first[count / 2].position <= position ? count / 2 : 0;
    return *first;
  }

 private:
  std::span<const Block> blocks_;
  unsigned shift_ = 0;
  std::vector<std::uint32_t> firsts_;  // For each slice of 2^shift positions, its first's block.
};

}  // namespace shardwire
