#pragma once

#include <shardwire/view.hpp>

#include "storage/table/key_index.hpp"
#include "storage/table/row_records.hpp"

namespace shardwire {

class RowTable;

/// Some of a table's changes, as they are when the batch is made.
struct ChangeBatch {
  bool begins_pass = false;
  /// The batches since `begins_pass` have all that had changed by then.
  bool ends_pass = false;
  std::size_t written = 0;
  View<const Key> keys{};  ///< The first `written` have a row in `rows`, and the rest are erased.
  Bytes rows{};            ///< May be longer than those rows.
  /// The table has no keys in these ranges but `listed_keys`.
  std::vector<PositionRange> listed_ranges{};
  View<const Key> listed_keys{};
};

/// Tracks which of a table's rows one mirror lacks, and gives them out in passes. A row that
/// changes many times between two passes is given out once.
///
/// It keeps a dirty bit for each row, and a bounded list of the changed keys. If the list
/// overflows, the next pass walks the index for the dirty rows instead.
class ChangeFeed : public RowListener {
 public:
  /// The list holds this many keys, or a sixteenth of the rows if that is more.
  static constexpr std::size_t max_changed_keys = std::size_t{1} << 19U;

  /// Its first pass has all rows.
  explicit ChangeFeed(std::uint32_t partitions) : walk_(partitions, Walk::all_rows) {}

  void on_written(std::span<const Key> keys, std::span<const RowId> rows) noexcept override;
  void on_used(std::span<const Key> /*keys*/, std::span<const RowId> /*rows*/) noexcept override {}
  void on_erased(std::span<const Key> keys, std::span<const RowId> rows) noexcept override;

  /// Begins a new pass, which has all rows of these partitions.
  void renew(const PartitionSet& partitions);

  // These two put the rows into `room` if they fit. They throw std::bad_alloc or `Error`, and the
  // feed may then only be destroyed.

  /// About `bytes` of changes in the `followed` partitions. Those in others are forgotten.
  ChangeBatch next(RowTable& table, const PartitionSet& followed, std::size_t bytes,
                   const MutableBytes& room = {});
  /// The last batch again, with its rows as they are now.
  ChangeBatch repeat(RowTable& table, const PartitionSet& followed, const MutableBytes& room = {});

 private:
  /// What a pass takes from the index of a partition. Each includes those before it.
  enum class Walk : std::uint8_t { nothing, dirty_rows, all_keys, all_rows };

  struct KeyList {
    struct Entry {
      Key key;
      RowId row;
    };
    std::vector<Entry> entries;
    bool has_stale_rows = false;  // After an erasure the keys must be looked up again.
  };

  bool is_dirty(RowId row) const {
    return row / 64 < marks_.size() && ((marks_[row / 64] >> (row % 64)) & 1U) != 0;
  }
  void clean(RowId row) {
    if (row / 64 < marks_.size()) marks_[row / 64] &= ~(std::uint64_t{1} << (row % 64));
  }
  /// Whether `count` more keys fit the list. If not, the next pass takes the `walk` instead.
  bool has_room_for(std::size_t count, Walk walk);
  void begin_pass();
  void walk_on(const RowTable& table, const PartitionSet& followed, std::size_t keys,
               ChangeBatch& batch);
  void add_pending(const ScanRange& range, bool takes_all);

  std::vector<std::uint64_t> marks_;

  // For the next pass.
  KeyList changed_;
  Walk next_walk_ = Walk::nothing;

  // For this pass.
  bool is_in_pass_ = false;
  KeyList pending_;
  std::vector<Walk> walk_;  // By partition.
  ScanPosition position_ = 0;
  ChangeBatch last_;  // Without its rows.
};

}  // namespace shardwire
