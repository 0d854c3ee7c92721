#pragma once

#include <shardwire/status.hpp>
#include <shardwire/table_definition.hpp>

#include <span>
#include <vector>

#include "storage/kernels.hpp"
#include "storage/key_index.hpp"
#include "storage/row_store.hpp"

namespace shardwire {

/// A change to some rows, with everything needed to apply it.
struct Write {
  enum class Kind : std::uint8_t { put, add, update, erase };

  Kind kind;
  std::span<const Key> keys;
  std::span<const float> values{};  ///< One row for each key, unless erasing.
  Step step{};
  const std::uint32_t* slots = nullptr;  ///< Where in `values` each row is, as in `BatchRows`.
};

/// Where a read leaves its results.
struct Read {
  std::span<float> rows{};          ///< One row for each key.
  std::span<std::uint8_t> found{};  ///< Empty, or 1 for each key that had a row before, else 0.
  const std::uint32_t* slots = nullptr;  ///< Where in `rows` each goes, as in `BatchRows`.
};

/// One shard's part of a table. Used by one thread. A call that fails changes nothing.
class RowTable {
 public:
  /// The definition must be valid. Throws std::bad_alloc.
  RowTable(TableDefinition definition, std::uint32_t partitions);

  const TableDefinition& definition() const { return definition_; }
  std::uint64_t size() const { return size_; }

  /// Creates the rows that are missing if asked to, and else gives zeros for them.
  Status pull(std::span<const Key> keys, bool create, Read into);

  /// Gives what a pull that creates rows would, but creates none.
  Status preview(std::span<const Key> keys, Read into);

  /// The one place where existing rows change. Fills `after.rows`, if any, with the outcome.
  Status apply(const Write& write, Read after = {});

 private:
  Status locate(std::span<const Key> keys, bool create, std::span<std::uint8_t> found);
  Status create_missing(std::span<const Key> keys);
  RowId create(Key key);
  void initialize(std::span<float> row, Key key) const;
  void erase(Key key);
  ScatteredRows address(const RowStore& store, std::vector<float*>& addresses) const;

  TableDefinition definition_;
  std::uint64_t seed_;
  KeyIndex index_;
  RowStore rows_;    // Row 0 stays zero, and is what a missing key reads.
  RowStore states_;  // The optimizer's, apart so that a pull doesn't load them.
  std::uint64_t size_ = 0;
  RowId last_row_ = 0;
  RowId free_row_ = 0;  // Heads a list of erased rows, each holding the next one's id.

  // About the keys of the current call. Kept for their capacity.
  std::vector<RowId> ids_;
  std::vector<float*> row_addresses_;
  std::vector<float*> state_addresses_;
};

}  // namespace shardwire
