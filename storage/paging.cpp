#include "storage/paging.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr std::size_t sampled_rows = 8;
// Waiting for one page takes about as long as requesting this many that are there already.
constexpr std::size_t requests_per_fault = 64;
// The system cuts a request down to its read-ahead window, which is this by default.
constexpr std::size_t max_request_bytes = std::size_t{128} << 10U;

std::byte* page_of(const void* address) {
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(address) & (page_bytes() - 1);
  return static_cast<std::byte*>(const_cast<void*>(address)) - offset;
}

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

std::size_t page_bytes() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

void request_pages(std::span<const std::span<const std::byte>> ranges) {
  std::vector<std::pair<std::byte*, std::byte*>> runs;
  runs.reserve(ranges.size());
  for (const auto range : ranges) {
    if (range.empty()) continue;
    runs.emplace_back(page_of(range.data()), page_of(&range.back()) + page_bytes());
  }
  std::ranges::sort(runs);
  for (auto next = runs.begin(); next != runs.end();) {
    auto [first, end] = *next;
    for (; next != runs.end() && next->first <= end; ++next) end = std::max(end, next->second);
    while (first != end) {
      const std::size_t size = std::min<std::size_t>(end - first, max_request_bytes);
      madvise(std::exchange(first, first + size), size, MADV_WILLNEED);
    }
  }
}

void expect_one_pass(std::span<const std::byte> mapping) {
  for (const int advice : {MADV_SEQUENTIAL, MADV_HUGEPAGE})
    madvise(page_of(mapping.data()), mapping.size(), advice);
}

Status await_pages(std::span<const std::byte> range) {
  if (range.empty()) return {};
  std::byte* first = page_of(range.data());
  const bool failed = madvise(first, &range.back() + 1 - first, MADV_POPULATE_READ) != 0;
  if (!failed || (errno != EFAULT && errno != EHWPOISON)) return {};
  return {Code::system_error, "it has shrunk, or its device cannot read it"};
}

void Pager::begin(ScatteredRows rows, ScatteredRows states) noexcept try {
  rows_ = rows.at.size() + states.at.size();
  reads_before_ = pages_read_by_this_thread();
  if (rows_ < 2 || !(was_cold_ || misses_a_sample(rows) || misses_a_sample(states))) return;
  std::vector<std::span<const std::byte>> ranges;
  ranges.reserve(rows_);
  for (const ScatteredRows& all : {rows, states}) {
    for (const float* row : all.at) ranges.push_back(std::as_bytes(std::span(row, all.width)));
  }
  request_pages(ranges);
} catch (const std::bad_alloc&) {
  return;  // Faults will bring the pages.
}

void Pager::end() noexcept {
  was_cold_ = (pages_read_by_this_thread() - reads_before_) * requests_per_fault > rows_;
}

}  // namespace shardwire
