#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "storage/table/key_index.hpp"
#include "storage/table/row_records.hpp"

namespace shardwire {

/// A table's dirty bits and erased keys, for incremental saves. The `take` methods clear them.
///
/// While few rows are dirty it also lists their keys, so that a save need not walk the index.
class UnsavedChanges final : public RowListener {
 public:
  UnsavedChanges(const Partitioner& partitioner, std::uint64_t table_size);

  void on_written(std::span<const Key> keys, std::span<const RowId> rows) noexcept override;
  void on_used(std::span<const Key> keys, std::span<const RowId> rows) noexcept override {
    on_written(keys, rows);
  }
  void on_erased(std::span<const Key> keys, std::span<const RowId> rows) noexcept override;

  /// False if a change went unrecorded for lack of memory.
  bool is_complete() const { return is_complete_; }
  std::size_t erased_count() const { return erased_count_; }

  /// Clears the row's dirty bit, and returns whether it was set. Never for the row id 0.
  bool take(RowId row) {
    if (row / 64 >= dirty_bits_.size() || row == 0) return false;
    const std::uint64_t bit = std::uint64_t{1} << (row % 64);
    return (std::exchange(dirty_bits_[row / 64], dirty_bits_[row / 64] & ~bit) & bit) != 0;
  }

  /// Returns keys that include those of all the partition's dirty rows. Some may repeat or be
  /// clean. Returns nothing if the list has overflowed or, with the erased keys, exceeds
  /// `max_keys`. The caller must then walk the partition. Either way a new list starts, so the
  /// caller must take every dirty bit of the partition.
  std::optional<std::vector<Key>> take_list(std::uint32_t partition, std::size_t max_keys,
                                            std::uint64_t table_size);

  /// Removes and returns the erased keys in `range`, sorted and without duplicates.
  std::vector<Key> take_erased(const ScanRange& range);

 private:
  void list(Key key);

  Partitioner partitioner_;
  std::vector<std::uint64_t> dirty_bits_;
  std::map<std::uint32_t, std::vector<Key>> erased_;  // By partition.
  std::size_t erased_count_ = 0;
  bool is_complete_ = true;

  // By partition, and nothing for one that must be walked. The vector is empty after an overflow.
  std::vector<std::optional<std::vector<Key>>> lists_;
  std::size_t listed_ = 0;
  std::size_t max_listed_;
};

}  // namespace shardwire
