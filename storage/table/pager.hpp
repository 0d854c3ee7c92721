#pragma once

#include "storage/kernels/row_kernels.hpp"

namespace shardwire {

/// Decides for each batch of a file-backed table whether to prefetch its pages. That costs a system
/// call per row, which would slow a warm batch tenfold. So it prefetches only if the previous batch
/// had to read from disk, or if a sampled row of this batch is not resident.
class Pager {
 public:
  /// Spans one batch: prefetches if needed, and counts the disk reads until it is destroyed.
  class BatchScope {
   public:
    /// `pager` is null for a table in memory. `states` may be empty.
    BatchScope(Pager* pager, ScatteredRows rows, ScatteredRows states = {}) : pager_(pager) {
      if (pager_ != nullptr) pager_->begin(rows, states);
    }
    BatchScope(const BatchScope&) = delete;
    BatchScope& operator=(const BatchScope&) = delete;
    ~BatchScope() {
      if (pager_ != nullptr) pager_->end();
    }

   private:
    Pager* pager_;
  };

 private:
  void begin(ScatteredRows rows, ScatteredRows states) noexcept;
  void end() noexcept;

  bool was_cold_ = false;
  std::size_t rows_ = 0;
  std::uint64_t reads_before_ = 0;
};

}  // namespace shardwire
