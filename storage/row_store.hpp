#pragma once

#include <cstdint>
#include <vector>

#include "storage/arena.hpp"

namespace shardwire {

/// A row's place in its shard's part of a table. Rows never move. 0 stands for no row.
using RowId = std::uint32_t;

/// A growing array of rows of `width` floats, in pages.
class RowStore {
 public:
  /// Given a folder, it keeps them in files there.
  RowStore(std::size_t width, const std::string& folder);

  /// Makes room for rows up to and including `row`. New rows are zero. Throws as `Arena` does.
  void extend_to(RowId row) {
    while (pages_.size() <= row >> shift_) add_page();
  }

  float* operator[](RowId row) const { return pages_[row >> shift_] + ((row & mask_) * width_); }
  std::size_t width() const { return width_; }

 private:
  void add_page();

  std::size_t width_;
  unsigned shift_;
  RowId mask_;
  std::vector<float*> pages_;
  Arena arena_;
};

}  // namespace shardwire
