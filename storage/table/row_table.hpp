#pragma once

#include <shardwire/scan.hpp>
#include <shardwire/status.hpp>
#include <shardwire/table_definition.hpp>

#include <span>
#include <vector>

#include "storage/kernels/row_kernels.hpp"
#include "storage/table/changes.hpp"
#include "storage/table/key_index.hpp"
#include "storage/table/pager.hpp"
#include "storage/table/row_ids.hpp"

namespace shardwire {

/// A change to some rows, with everything needed to apply it. For `put_with_state`, each row in
/// `values` is followed by its optimizer state.
struct Write {
  enum class Kind : std::uint8_t { put, put_with_state, add, update, erase };

  Kind kind;
  std::span<const Key> keys;
  std::span<const float> values{};  ///< One row for each key, unless erasing.
  Step step{};
  const std::uint32_t* slots = nullptr;  ///< Where in `values` each row is, as in `BatchRows`.
};

/// Where a read stores its results.
struct Read {
  std::span<float> rows{};          ///< One row for each key.
  std::span<std::uint8_t> found{};  ///< Empty, or 1 for each key that had a row before, else 0.
  const std::uint32_t* slots = nullptr;  ///< Where in `rows` each goes, as in `BatchRows`.
};

/// Rows from a checkpoint, with their optimizer state.
struct SavedRows {
  std::span<const Key> keys;
  const float* rows;
  const float* states;                   ///< If null, the rows get the optimizer's initial state.
  bool are_new;                          ///< The table is known to have none of the keys.
  const std::uint32_t* slots = nullptr;  ///< As in `BatchRows`.
};

/// One shard's part of a table. Used by one thread. A call that fails changes nothing,
/// unless it says that it may have applied.
class RowTable {
 public:
  /// The definition must be valid. `folder` is for a table in files, and `rule` for a custom
  /// optimizer. Throws std::bad_alloc or `Error`.
  RowTable(TableDefinition definition, std::uint32_t partitions, const std::string& folder = "",
           UpdateRule rule = nullptr);

  const TableDefinition& definition() const { return definition_; }
  std::uint64_t size() const { return size_; }
  /// Roughly what destroying it would free. Erased rows still count.
  std::size_t held_bytes() const;

  /// Missing rows are created if `create` is set, and otherwise read as zeros.
  Status pull(std::span<const Key> keys, bool create, Read into);

  /// Like `pull` with `create`, but missing rows get their initial values without being stored.
  Status preview(std::span<const Key> keys, Read into);

  /// All writes to existing rows go through here. Fills `after.rows`, if given, with the new rows.
  Status apply(const Write& write, Read after = {});

  // For scans and checkpoints. These throw as the constructor does.

  const Partitioner& partitioner() const { return index_.partitioner(); }
  std::size_t state_width() const { return states_.width(); }

  /// Returns a batch, possibly empty, and advances `position`, which must be below the end.
  RowBatch scan(ScanPosition& position, bool with_state = false);

  /// A range whose rows and optimizer state total about `bytes`, or less.
  ScanRange range_from(ScanPosition first, std::size_t bytes) const;
  /// Copies rows, and their optimizer state unless `states` is empty.
  void copy_out(std::span<const RowId> ids, std::span<float> rows, std::span<float> states);

  /// Removes all rows, but keeps their memory for reuse.
  void forget_rows();
  /// Sets rows, ignoring `max_rows_per_shard`, and stops recording changes. An exception changes no
  /// row, unless they `are_new`: then the table may only be destroyed.
  void restore(const SavedRows& saved);
  /// Hints that about `keys` keys will be restored to `partition`.
  void expect(std::uint32_t partition, std::size_t keys) { index_.expect(partition, keys); }

  /// Starts recording changes, and discards any recorded so far.
  void track_changes();
  /// Null before `track_changes`, and after the record of erased keys has grown too large to keep.
  Changes* changes() { return changes_ ? &*changes_ : nullptr; }

 private:
  Status locate(std::span<const Key> keys, bool create, std::span<std::uint8_t> found);
  void insert_missing(std::span<const Key> keys, std::uint64_t limit, const auto& on_new_row);
  Status create_missing(std::span<const Key> keys);
  Status optimize(ScatteredRows rows, ScatteredRows states, BatchRows<const float> gradients,
                  Step step) const;
  RowId next_row(std::size_t lane);
  RowId insert(Key key);
  void initialize(std::span<float> row, Key key) const;
  void erase(Key key);
  std::size_t lane_of(Key key) const;
  ScatteredRows address(const RowStore& store, std::vector<float*>& addresses) const;
  Pager* pager() { return definition_.storage == Storage::files ? &pager_ : nullptr; }

  TableDefinition definition_;
  UpdateRule rule_;
  std::uint64_t seed_;
  KeyIndex index_;
  RowStore rows_;    // Row 0 stays zero, and is what a missing key reads.
  RowStore states_;  // Optimizer state, stored apart so that a pull does not load it.
  RowIds row_ids_;
  std::uint64_t size_ = 0;
  RowId last_row_ = 0;  // The highest id that the stores have room for.
  std::optional<Changes> changes_;
  Pager pager_;

  // Scratch space for the current call's keys, kept to avoid allocations.
  std::vector<RowId> ids_;
  std::vector<float*> row_addresses_;
  std::vector<float*> state_addresses_;
};

}  // namespace shardwire
