#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "storage/table/key_index.hpp"

namespace shardwire {

/// A table's dirty bits and erased keys, for incremental saves. The `take` methods clear them.
class Changes {
 public:
  /// Makes room for the dirty bits up to `row`. Throws std::bad_alloc.
  void extend_to(RowId row) {
    if (row / 64 >= marks_.size()) marks_.resize((row / 64) + 1);
  }

  void mark(std::span<const RowId> rows) {
    for (const RowId row : rows) marks_[row / 64] |= std::uint64_t{1} << (row % 64);
  }

  /// Clears the row's dirty bit, and returns whether it was set.
  bool take(RowId row) {
    const std::uint64_t bit = std::uint64_t{1} << (row % 64);
    return (std::exchange(marks_[row / 64], marks_[row / 64] & ~bit) & bit) != 0;
  }

  /// Throws std::bad_alloc.
  void note_erased(std::uint32_t partition, Key key) {
    erased_[partition].push_back(key);
    ++erased_count_;
  }
  std::size_t erased_count() const { return erased_count_; }

  /// Removes and returns the erased keys in `range`, sorted and without duplicates.
  std::vector<Key> take_erased(const ScanRange& range, const Partitioner& partitioner) {
    std::vector<Key> taken;
    const auto found = erased_.find(static_cast<std::uint32_t>(range.first >> position_bits));
    if (found == erased_.end()) return taken;
    erased_count_ -= std::erase_if(found->second, [&](Key key) {
      const ScanPosition position = partitioner.position_of(key, hash_key(key));
      const bool inside = position >= range.first && position < range.next;
      if (inside) taken.push_back(key);
      return inside;
    });
    if (found->second.empty()) erased_.erase(found);
    std::ranges::sort(taken);
    taken.erase(std::ranges::unique(taken).begin(), taken.end());
    return taken;
  }

 private:
  std::vector<std::uint64_t> marks_;
  std::map<std::uint32_t, std::vector<Key>> erased_;  // By partition.
  std::size_t erased_count_ = 0;
};

}  // namespace shardwire
