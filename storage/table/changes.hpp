#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "storage/table/key_index.hpp"
#include "storage/table/row_records.hpp"

namespace shardwire {

/// A table's dirty bits and erased keys, for incremental saves. The `take` methods clear them.
class Changes final : public RowListener {
 public:
  explicit Changes(const Partitioner& partitioner) : partitioner_(partitioner) {}

  void on_written(std::span<const Key> /*keys*/, std::span<const RowId> rows) noexcept override
      try {
    for (const RowId row : rows) {
      if (row / 64 >= marks_.size()) [[unlikely]]
        marks_.resize((row / 64) + 1);
      marks_[row / 64] |= std::uint64_t{1} << (row % 64);
    }
  } catch (const std::bad_alloc&) {
    is_complete_ = false;
  }

  void on_used(std::span<const Key> keys, std::span<const RowId> rows) noexcept override {
    on_written(keys, rows);
  }

  void on_erased(std::span<const Key> keys, std::span<const RowId> /*rows*/) noexcept override try {
    for (const Key key : keys) erased_[partitioner_.partition_of(key)].push_back(key);
    erased_count_ += keys.size();
  } catch (const std::bad_alloc&) {
    is_complete_ = false;
  }

  /// False if a change went unrecorded for lack of memory.
  bool is_complete() const { return is_complete_; }
  std::size_t erased_count() const { return erased_count_; }

  /// Clears the row's dirty bit, and returns whether it was set.
  bool take(RowId row) {
    if (row / 64 >= marks_.size()) return false;
    const std::uint64_t bit = std::uint64_t{1} << (row % 64);
    return (std::exchange(marks_[row / 64], marks_[row / 64] & ~bit) & bit) != 0;
  }

  /// Removes and returns the erased keys in `range`, sorted and without duplicates.
  std::vector<Key> take_erased(const ScanRange& range) {
    std::vector<Key> taken;
    const auto found = erased_.find(static_cast<std::uint32_t>(range.first >> position_bits));
    if (found == erased_.end()) return taken;
    erased_count_ -= std::erase_if(found->second, [&](Key key) {
      const ScanPosition position = partitioner_.position_of(key, hash_key(key));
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
  Partitioner partitioner_;
  std::vector<std::uint64_t> marks_;
  std::map<std::uint32_t, std::vector<Key>> erased_;  // By partition.
  std::size_t erased_count_ = 0;
  bool is_complete_ = true;
};

}  // namespace shardwire
