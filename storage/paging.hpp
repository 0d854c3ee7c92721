// Having the system read pages of mapped files before they are touched.
#pragma once

#include <shardwire/status.hpp>

#include <cstdint>
#include <span>
#include <vector>

#include "storage/kernels.hpp"

namespace shardwire {

std::size_t page_bytes();

/// Starts to read all the pages under these ranges, and waits for none.
void request_pages(std::span<const std::span<const std::byte>> ranges);

/// Has the system read well ahead in a mapping that is about to be used from end to end.
void expect_one_pass(std::span<const std::byte> mapping);

/// Waits for the pages under a range. A device's error gives a failure, where touching the page
/// would raise SIGBUS.
Status await_pages(std::span<const std::byte> range);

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
