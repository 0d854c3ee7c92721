#include "storage/memory/arena.hpp"

#include <algorithm>

#include "storage/memory/borrowed.hpp"
#include "storage/memory/files.hpp"
#include "storage/memory/memory_reserve.hpp"

namespace shardwire {
namespace {

constexpr std::size_t first_region_bytes = huge_page_bytes / 2;
constexpr std::size_t max_region_bytes = 64 * huge_page_bytes;

}  // namespace

std::byte* Arena::take(std::size_t size) {
  size = (size + cache_line_bytes - 1) / cache_line_bytes * cache_line_bytes;
  if (regions_.empty() || used_ + size > regions_.back().size()) {
    // Files start small, because their space is reserved in full. Memory is free until touched.
    const std::size_t first = folder_.empty() ? first_region_bytes : size;
    const std::size_t wanted = regions_.empty() ? first : 2 * regions_.back().size();
    const std::size_t bytes = std::max(size, std::min(wanted, max_region_bytes));
    using Mapping = MemoryReserve::Mapping;
    if (!MemoryReserve::leaves_room_for(bytes,
                                        folder_.empty() ? Mapping::anonymous : Mapping::shared))
      throw std::bad_alloc();
    regions_.push_back(folder_.empty() ? map_pages(bytes)
                                       : map_scratch_file(folder_, bytes).value());
    used_ = 0;
  }
  claim_.grow(size);
  return regions_.back().data() + std::exchange(used_, used_ + size);
}

}  // namespace shardwire
