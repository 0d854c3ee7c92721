#include "storage/memory/paging.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "proto/failure.hpp"

namespace shardwire {
namespace {

// The kernel truncates MADV_WILLNEED to its read-ahead window, which has this size by default.
constexpr std::size_t max_request_bytes = std::size_t{128} << 10U;

}  // namespace

std::size_t page_bytes() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

std::byte* page_of(const void* address) {
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(address) & (page_bytes() - 1);
  return static_cast<std::byte*>(const_cast<void*>(address)) - offset;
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

void expect_random_reads(std::span<const std::byte> mapping) {
  madvise(page_of(mapping.data()), mapping.size(), MADV_RANDOM);
}

Status await_pages(std::span<const std::byte> range) {
  if (range.empty()) return {};
  std::byte* first = page_of(range.data());
  const bool failed = madvise(first, &range.back() + 1 - first, MADV_POPULATE_READ) != 0;
  if (!failed || (errno != EFAULT && errno != EHWPOISON)) return {};
  return {Code::system_error, "the mapped file has shrunk, or its device cannot read it"};
}

}  // namespace shardwire
