#include "storage/table/pager.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <vector>

#include "storage/memory/paging.hpp"

namespace shardwire {
namespace {

constexpr std::size_t sampled_rows = 8;
// One major fault takes about as long as requesting this many pages that are already resident.
constexpr std::size_t requests_per_fault = 64;

bool misses_a_sample(ScatteredRows rows) {
  const std::size_t stride = std::max<std::size_t>(rows.at.size() / sampled_rows, 1);
  for (std::size_t i = stride - 1; i < rows.at.size(); i += stride) {
    unsigned char state = 0;
    if (mincore(page_of(rows.at[i]), 1, &state) == 0 && (state & 1U) == 0) return true;
  }
  return false;
}

std::uint64_t pages_read_by_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return (usage.ru_inblock * 512 / page_bytes()) + usage.ru_majflt;
}

}  // namespace

void Pager::begin(ScatteredRows rows, ScatteredRows states) noexcept try {
  rows_ = rows.at.size() + states.at.size();
  reads_before_ = pages_read_by_this_thread();
  if (rows_ < 2 || !(was_cold_ || misses_a_sample(rows) || misses_a_sample(states))) return;
  std::vector<std::span<const std::byte>> ranges;
  ranges.reserve(rows_);
  for (const ScatteredRows& all : {rows, states}) {
    for (const std::byte* row : all.at) ranges.emplace_back(row, all.format.bytes());
  }
  request_pages(ranges);
} catch (const std::bad_alloc&) {
  return;  // Page faults will read the pages instead.
}

void Pager::end() noexcept {
  was_cold_ = (pages_read_by_this_thread() - reads_before_) * requests_per_fault > rows_;
}

}  // namespace shardwire
