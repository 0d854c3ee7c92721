// The form in which rows leave one table and enter another, for example through a checkpoint.
#pragma once

#include "storage/schema/row_layout.hpp"
#include "storage/table/row_store.hpp"

namespace shardwire {

/// The results of changes, rather than the changes: erased keys, and then keys with all that is
/// stored for them. So applying the same records again has no further effect.
struct RowRecords {
  RowLayout layout;  ///< Of `rows` and `states`.
  std::span<const Key> erased{};
  std::span<const Key> keys{};
  std::span<const std::byte> rows{};
  std::span<const std::byte> states{};     ///< If empty, the optimizer state starts afresh.
  std::span<const std::uint64_t> usage{};  ///< `RowUsage` words. If empty, the rows count as new.
  std::uint64_t usage_clock = 0;           ///< The clock that those words refer to.
  /// Each key's index in the three arrays, in rising order. If empty, key `i` has index `i`.
  std::span<const std::uint32_t> indices{};
  bool admits = false;  ///< New rows leave the admission sketch, as they did in the other table.
};

/// Is told of every change to a table's rows, whatever its cause, once the change is complete. It
/// can get the records with `RowTable::copy_out`. A row id is valid until its key is erased.
class RowListener {
 public:
  virtual ~RowListener() = default;

  /// The rows were created or changed.
  virtual void on_written(std::span<const Key> keys, std::span<const RowId> rows) noexcept = 0;
  /// Only the rows' usage words have changed. A row id of 0 stands for a key that has no row.
  virtual void on_used(std::span<const Key> keys, std::span<const RowId> rows) noexcept = 0;
  /// `rows` are the ids that the keys had.
  virtual void on_erased(std::span<const Key> keys, std::span<const RowId> rows) noexcept = 0;
  /// The keys whose row id is 0 were counted in the admission sketch.
  virtual void on_refused(std::span<const Key> /*keys*/, std::span<const RowId> /*rows*/) noexcept {
  }
};

}  // namespace shardwire
