#include "storage/memory/shareable_pages.hpp"

#include <shardwire/resource.hpp>

#include <sys/mman.h>

#include <algorithm>

#include "storage/memory/paging.hpp"

namespace shardwire {
namespace {

/// Replaces the pages in one step, so no thread ever finds the address unmapped.
bool map_over(const MutableBytes& pages, const Segment& segment, int sharing) {
  return mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE, sharing | MAP_FIXED,
              segment.file().get(), 0) != MAP_FAILED;
}

}  // namespace

ShareablePages::ShareablePages(std::size_t size, bool share) : own_(map_pages(size)) {
  if (share) segment_ = Segment::create_if_cheap(size);
  if (segment_ && !map_over(own_, *segment_, MAP_SHARED)) throw std::bad_alloc();
}

bool ShareablePages::take_back() noexcept {
  if (!segment_ || (segment_.use_count() == 1 && !segment_->is_unreusable())) return false;
  if (move_to_new_segment()) return true;
  // Fall back to a private mapping, which needs no new descriptor, and force a copy of each page.
  map_over(own_, *std::exchange(segment_, nullptr), MAP_PRIVATE);
  for (std::size_t at = 0; at < own_.size(); at += page_bytes()) {
    volatile std::byte& byte = own_.data()[at];
    const std::byte value = byte;
    byte = value;
  }
  return true;
}

// NOLINTNEXTLINE(bugprone-exception-escape): value() is called only on a good result.
bool ShareablePages::move_to_new_segment() noexcept try {
  std::shared_ptr<Segment> fresh = Segment::create_if_cheap(own_.size());
  if (!fresh) return false;
  std::ranges::copy(segment_->bytes(), fresh->bytes().data());
  if (!map_over(own_, *fresh, MAP_SHARED)) return false;
  segment_ = std::move(fresh);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace shardwire
