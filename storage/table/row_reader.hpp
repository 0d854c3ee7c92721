#pragma once

#include <shardwire/bags.hpp>
#include <shardwire/status.hpp>

#include <shared_mutex>
#include <vector>

#include "storage/kernels/serving_kernels.hpp"
#include "storage/table/row_lock.hpp"

namespace shardwire {

/// Pulls and pools rows that lie in this process: a mirror's, or a mapped checkpoint's. Any number
/// of threads may use it.
class RowReader {
 public:
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;
  virtual ~RowReader() = default;

  const ServedFormat& format() const { return format_; }

  /// These two are as in `SavedTable`.
  Status pull(std::span<const Key> keys, std::span<float> rows,
              std::span<std::uint8_t> found) const;
  Status pull_bags(const Bags& bags, std::span<float> vectors) const;

 protected:
  static constexpr std::size_t max_group_keys = 1024;

  explicit RowReader(ServedFormat format) : format_(format) {}

  /// How many keys are handled at a time, and so under one lock.
  std::size_t group_keys() const;
  /// Sets each key's row, or `zero_row()`. The rows stay as they are while the result is held.
  /// Throws `Error`.
  virtual std::shared_lock<RowLock> locate(std::span<const Key> keys,
                                           std::span<std::byte*> rows) const = 0;
  virtual const std::byte* zero_row() const = 0;

 private:
  ServedFormat format_;
};

}  // namespace shardwire
