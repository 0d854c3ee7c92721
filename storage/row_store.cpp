#include "storage/row_store.hpp"

#include <algorithm>
#include <bit>

namespace shardwire {
namespace {

// Large enough that the list of pages stays in the cache, small enough that little is lost at
// the end of an arena's region.
constexpr std::size_t max_page_floats = std::size_t{1} << 17U;

unsigned page_shift(std::size_t width) {
  const std::size_t rows = max_page_floats / std::clamp<std::size_t>(width, 1, max_page_floats);
  return static_cast<unsigned>(std::countr_zero(std::bit_floor(rows)));
}

}  // namespace

RowStore::RowStore(std::size_t width, const std::string& folder)
    : width_(width), shift_(page_shift(width)), mask_((RowId{1} << shift_) - 1), arena_(folder) {}

void RowStore::add_page() {
  std::byte* page = width_ == 0 ? nullptr : arena_.take((width_ << shift_) * sizeof(float));
  pages_.push_back(reinterpret_cast<float*>(page));
}

}  // namespace shardwire
