#pragma once

#include <shardwire/row_counts.hpp>
#include <shardwire/scan.hpp>
#include <shardwire/status.hpp>
#include <shardwire/table_definition.hpp>

#include <span>
#include <vector>

#include "storage/kernels/optimizer_kernels.hpp"
#include "storage/memory/background_copier.hpp"
#include "storage/table/admission_sketch.hpp"
#include "storage/table/changes.hpp"
#include "storage/table/evictor.hpp"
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
  Step step{};  ///< For an add, only its number and rank matter. They vary the rounding.
  const std::uint32_t* slots = nullptr;  ///< Where in `values` each row is, as in `BatchRows`.
  bool skips_missing_rows = false;       ///< Only for an add or an update.
};

/// Where a read stores its results.
struct Read {
  std::span<float> rows{};          ///< One row for each key.
  std::span<std::uint8_t> found{};  ///< Empty, or 1 for each key that had a row before, else 0.
  const std::uint32_t* slots = nullptr;  ///< Where in `rows` each goes, as in `BatchRows`.
};

/// What a table needs from the shard that holds it.
struct TableEnvironment {
  std::string folder{};       ///< For a table in files.
  UpdateRule rule = nullptr;  ///< For a custom optimizer.
  std::uint32_t shards = 1;   ///< How many share the table's eviction limit.
  std::shared_ptr<MemoryLimit> memory = nullptr;
};

/// One shard's part of a table. Used by one thread. A call that fails changes nothing,
/// unless it says that it may have applied.
class RowTable {
 public:
  /// The definition must be valid. Throws std::bad_alloc or `Error`.
  RowTable(TableDefinition definition, std::uint32_t partitions, TableEnvironment environment = {});

  const TableDefinition& definition() const { return definition_; }
  const RowLayout& layout() const { return layout_; }
  const Partitioner& partitioner() const { return index_.partitioner(); }
  std::uint64_t size() const { return size_; }
  std::uint64_t size_of(std::uint32_t partition) const { return index_.size_of(partition); }
  std::uint64_t size_of(const PartitionSet& partitions) const;
  bool contains(Key key) const { return index_.find(key) != 0; }
  /// Sets each key's row id, or 0.
  void find(std::span<const Key> keys, std::span<RowId> ids) const { index_.find(keys, ids); }
  /// Roughly what destroying it would free. Erased rows still count.
  std::size_t held_bytes() const;

  /// Missing rows read as zeros, unless `create` is set and the table has no admission policy.
  /// Without `create`, it changes nothing at all.
  Status pull(std::span<const Key> keys, bool create, Read into);
  /// Gives what `pull` with `create` would, but changes nothing.
  Status preview(std::span<const Key> keys, Read into);
  /// Creates the rows that `pull` would.
  Status create(std::span<const Key> keys) { return locate_to_read(keys, {}); }

  /// Fills `after.rows`, if given, with the new rows. The keys of an add or an update must differ.
  Status apply(const Write& write, Read after = {});
  /// Whether the last write had a NaN or an infinity among the values that it used.
  bool had_non_finite_values() const { return bad_values_.not_finite; }
  /// Whether any value was too large for fp16 since the last call of this.
  bool take_clamped() { return std::exchange(bad_values_.clamped, false); }
  RowCounts take_counts() { return std::exchange(counts_, {}); }

  /// Null without an eviction policy.
  Evictor* evictor() { return evictor_.get(); }
  /// Evicts what is due, for about as long as it takes to visit `budget` usage words. Returns
  /// whether it has finished.
  bool evict(std::size_t budget, const Evictor::IsPinned& is_pinned = nullptr);
  /// Gives this shard the share of the eviction limit that goes with `owned`. Rows in other
  /// partitions do not count against it. Call it again when their number has changed.
  void set_share(const PartitionSet& owned);
  /// Null without an admission policy.
  AdmissionSketch* sketch() { return sketch_ ? &*sketch_ : nullptr; }

  // Scans and records, in row_table_records.cpp. These throw as the constructor does.

  /// Returns a batch, possibly empty, and advances `position`, which must be below the end.
  /// Skips the partitions that are not in `only`, if that is given.
  RowBatch scan(ScanPosition& position, bool with_state = false,
                const PartitionSet* only = nullptr);
  /// A range whose rows and optimizer state total about `bytes`, or less.
  ScanRange range_from(ScanPosition first, std::size_t bytes) const {
    return index_.range_from(first, rows_in(bytes));
  }
  /// How many rows with their keys and optimizer state fit in `bytes`. At least 1.
  std::size_t rows_in(std::size_t bytes) const;
  /// The longest range that costs no more to find than a short one.
  ScanRange segment_from(ScanPosition first) const {
    return index_.range_from(first, KeyIndex::whole_segment);
  }

  /// The keys of about `bytes` of rows from `position` on, which it advances. Empty only at the
  /// end. Skips the partitions that are not in `only`, if that is given.
  std::vector<Key> next_keys(ScanPosition& position, std::size_t bytes,
                             const PartitionSet* only = nullptr) const;

  /// Fills those of the arrays of `RowRecords` that are not empty.
  void copy_out(std::span<const RowId> ids, std::span<std::byte> rows, std::span<std::byte> states,
                std::span<std::uint64_t> usage);
  /// Applies records, regardless of admission and of `max_rows_per_shard`. `are_new` promises that
  /// the table has none of their keys. After an exception only the erasures have been applied or,
  /// with `are_new`, the table may only be destroyed.
  ///
  /// The values of new rows may be left to `copier`, if it is given. Until that has finished, the
  /// table may only get more new rows. It must have no listeners.
  void restore(const RowRecords& records, bool are_new = false, BackgroundCopier* copier = nullptr);
  /// Takes over another copy's usage words, for those keys that have rows.
  void restore_usage(std::span<const Key> keys, std::span<const std::uint64_t> usage);
  /// Hints that about `keys` keys will be restored to `partition`.
  void expect(std::uint32_t partition, std::size_t keys) { index_.expect(partition, keys); }
  /// Removes all rows, counts and listeners, but keeps the rows' memory for reuse.
  void forget_rows();

  /// The listener must stay valid until it is removed.
  void add_listener(RowListener& listener) { listeners_.push_back(&listener); }
  void remove_listener(RowListener& listener) { std::erase(listeners_, &listener); }
  /// Adds a listener that ends with these rows, unless it is dropped sooner. Throws std::bad_alloc.
  void keep_listener(std::uint64_t id, std::unique_ptr<RowListener> listener);
  void drop_listener(std::uint64_t id);
  const auto& kept_listeners() const { return kept_listeners_; }
  /// Starts recording changes for a save, and discards any recorded so far.
  void track_changes();
  /// Null before `track_changes`, and after the record of erased keys has grown too large to keep.
  UnsavedChanges* changes() {
    return changes_ && changes_->is_complete() ? changes_.get() : nullptr;
  }

 private:
  /// Keys and their rows, in space that is kept to avoid allocations.
  struct KeysAndRows {
    std::vector<Key> keys;
    std::vector<RowId> ids;

    void reset(std::size_t capacity);
    void add(Key key, RowId row);
  };

  enum class Create : std::uint8_t { nothing, admitted, all };

  Status locate(std::span<const Key> keys, Create create, std::span<std::uint8_t> found);
  Status locate_to_read(std::span<const Key> keys, std::span<std::uint8_t> found);
  void create_missing(std::span<const Key> keys, Create create);
  void insert_missing(std::span<const Key> keys, std::uint64_t limit);
  RowId next_row(std::size_t lane);
  /// Returns whether their ids are consecutive.
  bool take_new_rows(std::span<const Key> keys);
  void extend_to(RowId row);
  void initialize(Key key, RowId row);
  void fill_initial_values(Key key, float* values) const;
  void erase(std::span<const Key> keys);
  RowId remove(Key key);

  Write without_missing_rows(const Write& write);
  Status change(const Write& write, ScatteredRows rows, ScatteredRows states);
  void restore_values(const RowRecords& records, BackgroundCopier* copier);
  void assign_stored(ScatteredRows to, RowFormat format, std::span<const std::byte> from,
                     std::span<const std::uint32_t> indices);
  void start_policies();
  void limit_to_share(std::uint64_t foreign_rows);
  void stop_tracking_changes();

  std::size_t lane_of(Key key) const;
  ScatteredRows rows_at(std::span<const RowId> ids);
  ScatteredRows states_at(std::span<const RowId> ids);
  Pager* pager() { return definition_.storage == Storage::files ? &pager_ : nullptr; }

  TableDefinition definition_;
  TableEnvironment environment_;
  std::optional<std::uint32_t> own_partitions_;  // If set, it replaces `environment_.shards`.
  RowLayout layout_;
  std::uint64_t seed_;
  KeyIndex index_;
  RowStore rows_;    // Row 0 stays zero, and is what a missing key reads.
  RowStore states_;  // Optimizer state, stored apart so that a pull does not load it.
  std::vector<std::byte> initial_state_;
  RowIds row_ids_;
  std::uint64_t size_ = 0;
  RowId last_row_ = 0;  // The highest id that the stores have room for.
  std::optional<AdmissionSketch> sketch_;
  std::unique_ptr<Evictor> evictor_;
  std::vector<RowListener*> listeners_;
  std::unique_ptr<UnsavedChanges> changes_;  // One of the listeners.
  std::map<std::uint64_t, std::unique_ptr<RowListener>> kept_listeners_;
  Pager pager_;
  BadValues bad_values_;
  RowCounts counts_;

  // Scratch space for the current call.
  std::vector<RowId> ids_;
  std::vector<std::uint32_t> missing_;  // Indices of the keys that have no row.
  std::vector<AdmissionSketch::Probe> refused_;
  KeysAndRows created_;
  KeysAndRows kept_;  // Those of a write's keys that have rows.
  KeysAndRows erased_;
  std::vector<std::uint32_t> kept_slots_;
  std::vector<std::byte*> row_addresses_;
  std::vector<std::byte*> state_addresses_;
  std::vector<float> floats_;  // Room for two rows and one state.
};

}  // namespace shardwire
