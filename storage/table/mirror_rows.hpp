#pragma once

#include <atomic>

#include "storage/table/key_index.hpp"
#include "storage/table/row_reader.hpp"

namespace shardwire {

/// A mirror's copy of a table's rows. One thread at a time changes it, while others read.
///
/// A row that readers can find is never written. New values go into spare rows, with no lock held.
/// The updater then locks the index only to point a group of keys at those.
class MirrorRows final : public RowReader {
 public:
  MirrorRows(ServedFormat format, const Partitioner& partitioner);

  std::uint64_t size() const { return size_; }

  // For the updater. These throw std::bad_alloc or `Error`, and may then have done a part.

  const Partitioner& partitioner() const { return index_.partitioner(); }
  /// `rows` has one row in `given` for each key. Returns whether any value had to be clamped.
  bool put(std::span<const Key> keys, RowFormat given, std::span<const std::byte> rows);
  void erase(std::span<const Key> keys);
  /// Erases the keys in `ranges` that are not among `kept`. All of `kept` must lie in the ranges.
  void keep_only(std::span<const PositionRange> ranges, std::span<const Key> kept);
  /// Orders the keys as a table with this partitioner does.
  void repartition(const Partitioner& partitioner);

 private:
  std::shared_lock<RowLock> locate(std::span<const Key> keys,
                                   std::span<std::byte*> rows) const override;
  const std::byte* zero_row() const override { return rows_[0]; }

  /// Makes the first `count` of `spare_` valid, and returns their addresses.
  std::span<std::byte* const> take_spare_rows(std::size_t count);
  void publish(std::span<const Key> keys);

  mutable RowLock lock_;  // For `index_`, and the growth of `rows_`.
  KeyIndex index_;
  RowStore rows_;
  std::atomic<std::uint64_t> size_ = 0;

  RowId last_row_ = 0;
  std::vector<RowId> free_;
  std::vector<RowId> spare_;  // For one group of keys. 0 where a new key has used one up.
  std::vector<RowId> ids_;
  std::vector<std::byte*> addresses_;
  std::vector<float> floats_;
};

}  // namespace shardwire
