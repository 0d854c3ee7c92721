#include "storage/memory/memory_reserve.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>

#include "storage/memory/paging.hpp"

namespace shardwire {
namespace {

// Enough for a save's thread and buffers, and for the rings and frames of a few links.
constexpr std::size_t reserved_bytes_per_shard = std::size_t{32} << 20U;

// Columns of /proc/self/statm.
constexpr std::size_t all_pages_column = 0;
constexpr std::size_t data_pages_column = 5;

std::atomic<std::size_t> reserving_shards = 0;
thread_local int reserve_accesses = 0;

rlim_t limit_of(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

bool fits_beside_reserve(std::size_t bytes, decltype(RLIMIT_AS) resource, std::size_t column) {
  const rlim_t limit = limit_of(resource);
  if (limit == RLIM_INFINITY) return true;
  std::array<std::size_t, data_pages_column + 1> pages{};
  std::ifstream statm("/proc/self/statm");
  for (std::size_t& count : pages) statm >> count;
  const std::size_t reserve = std::min<std::size_t>(
      (reserving_shards * reserved_bytes_per_shard) + (limit / 128), limit / 4);
  return (pages.at(column) * page_bytes()) + bytes + reserve <= limit;
}

}  // namespace

MemoryReserve::Access::Access() { ++reserve_accesses; }
MemoryReserve::Access::~Access() { --reserve_accesses; }

MemoryReserve::MemoryReserve() { ++reserving_shards; }
MemoryReserve::~MemoryReserve() { --reserving_shards; }

bool MemoryReserve::is_open() { return reserve_accesses != 0; }

bool MemoryReserve::has_limit() {
  return limit_of(RLIMIT_AS) != RLIM_INFINITY || limit_of(RLIMIT_DATA) != RLIM_INFINITY;
}

bool MemoryReserve::leaves_room_for(std::size_t bytes, Mapping mapping) {
  if (reserving_shards == 0 || is_open()) return true;
  return fits_beside_reserve(bytes, RLIMIT_AS, all_pages_column) &&
         (mapping == Mapping::shared || fits_beside_reserve(bytes, RLIMIT_DATA, data_pages_column));
}

}  // namespace shardwire
