#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include "storage/memory/arena.hpp"

namespace shardwire {

/// A row's index in its shard's part of a table. Rows never move. 0 means no row.
using RowId = std::uint32_t;

/// A growing array of rows of `row_bytes` each, in pages.
class RowStore {
 public:
  /// `limit` and `folder` are as for `Arena`.
  RowStore(std::size_t row_bytes, std::shared_ptr<MemoryLimit> limit,
           const std::string& folder = "");

  /// Makes room for rows up to and including `row`. New rows are zero. Throws as `Arena` does.
  void extend_to(RowId row) {
    while (capacity_ <= row) grow();
  }

  std::byte* operator[](RowId row) const {
    return pages_[row >> shift_] + ((row & mask_) * row_bytes_);
  }

  std::size_t row_bytes() const { return row_bytes_; }
  /// How many rows from `row` on lie in its page.
  std::size_t contiguous_from(RowId row) const { return page_rows() - (row & mask_); }

  /// Gives the addresses of a batch.
  void find(std::span<const RowId> rows, std::byte** addresses) const {
    // Local copies stay in registers, although the loop stores through a pointer.
    std::byte* const* const pages = pages_.data();
    const auto [shift, mask, bytes] = std::tuple(shift_, mask_, row_bytes_);
    for (const RowId row : rows) *addresses++ = pages[row >> shift] + ((row & mask) * bytes);
  }

 private:
  void grow();
  void grow_first_page_in_files();
  std::size_t page_rows() const { return std::size_t{1} << shift_; }

  std::size_t row_bytes_;
  unsigned shift_;
  RowId mask_;
  std::vector<std::byte*> pages_;
  std::size_t capacity_ = 0;  // In rows.
  Arena arena_;

  // In files, the first page is a reserved address range, over which ever larger files are mapped.
  // So a small table takes little disk, and no descriptor has to stay open to extend a file.
  std::string folder_;
  MutableBytes first_page_;
  std::size_t covered_bytes_ = 0;
};

}  // namespace shardwire
