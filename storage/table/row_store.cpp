#include "storage/table/row_store.hpp"

#include <algorithm>
#include <bit>

#include "storage/memory/files.hpp"
#include "storage/memory/paging.hpp"

namespace shardwire {
namespace {

// Large enough that the list of pages stays in the cache, small enough that little is lost at
// the end of an arena's region.
constexpr std::size_t max_page_bytes = std::size_t{512} << 10U;
constexpr std::size_t first_file_bytes = std::size_t{16} << 10U;

unsigned page_shift(std::size_t row_bytes) {
  const std::size_t rows = max_page_bytes / std::clamp<std::size_t>(row_bytes, 1, max_page_bytes);
  return static_cast<unsigned>(std::countr_zero(std::bit_floor(rows)));
}

std::size_t in_whole_system_pages(std::size_t bytes) {
  return (bytes + page_bytes() - 1) / page_bytes() * page_bytes();
}

}  // namespace

RowStore::RowStore(std::size_t row_bytes, std::shared_ptr<MemoryLimit> limit,
                   const std::string& folder)
    : row_bytes_(row_bytes),
      shift_(page_shift(row_bytes)),
      mask_((RowId{1} << shift_) - 1),
      arena_(std::move(limit), folder),
      folder_(folder) {}

void RowStore::grow() {
  if (!folder_.empty() && row_bytes_ != 0 && capacity_ < page_rows())
    return grow_first_page_in_files();
  std::byte* page = row_bytes_ == 0 ? nullptr : arena_.take(page_rows() * row_bytes_);
  pages_.push_back(page);
  capacity_ += page_rows();
}

void RowStore::grow_first_page_in_files() {
  if (pages_.empty()) {
    first_page_ = map_pages(in_whole_system_pages(page_rows() * row_bytes_));
    pages_.push_back(first_page_.data());
  }
  const std::size_t wanted = std::max({2 * covered_bytes_, first_file_bytes, row_bytes_});
  const std::size_t end = std::min(in_whole_system_pages(wanted), first_page_.size());
  map_scratch_file_over(folder_, first_page_.span().first(end).subspan(covered_bytes_)).value();
  covered_bytes_ = end;
  capacity_ = std::min(covered_bytes_ / row_bytes_, page_rows());
}

}  // namespace shardwire
