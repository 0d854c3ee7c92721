#pragma once

#include "storage/kernels/row_kernels.hpp"

namespace shardwire {

/// Decides for each batch of a table in files whether to request its pages together. That costs a
/// system call a row, which would slow a warm batch tenfold. So it is done if the batch before had
/// to read, or a sample of this one's rows is not in memory.
class Pager {
 public:
  /// Watches what the batch reads, for as long as it lives.
  class Visit {
   public:
    /// `pager` is null for a table in memory. `states` may be empty.
    Visit(Pager* pager, ScatteredRows rows, ScatteredRows states = {}) : pager_(pager) {
      if (pager_ != nullptr) pager_->begin(rows, states);
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() {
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
