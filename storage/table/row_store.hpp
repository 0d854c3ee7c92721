#pragma once

#include <cstdint>
#include <vector>

#include "storage/memory/arena.hpp"

namespace shardwire {

/// A row's index in its shard's part of a table. Rows never move. 0 means no row.
using RowId = std::uint32_t;

/// A growing array of rows of `width` floats, in pages.
class RowStore {
 public:
  /// If `folder` is not empty, the rows are kept in files there.
  RowStore(std::size_t width, const std::string& folder);

  /// Makes room for rows up to and including `row`. New rows are zero. Throws as `Arena` does.
  void extend_to(RowId row) {
    while (capacity_ <= row) grow();
  }

  float* operator[](RowId row) const { return pages_[row >> shift_] + ((row & mask_) * width_); }
  std::size_t width() const { return width_; }

 private:
  void grow();
  void grow_first_page_in_files();
  std::size_t page_rows() const { return std::size_t{1} << shift_; }
  std::size_t row_bytes() const { return width_ * sizeof(float); }

  std::size_t width_;
  unsigned shift_;
  RowId mask_;
  std::vector<float*> pages_;
  std::size_t capacity_ = 0;  // In rows.
  Arena arena_;

  // In files, the first page is a reserved address range, over which ever larger files are mapped.
  // So a small table takes little disk, and no descriptor has to stay open to extend a file.
  std::string folder_;
  MutableBytes first_page_;
  std::size_t covered_bytes_ = 0;
};

}  // namespace shardwire
