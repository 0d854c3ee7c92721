#include "storage/memory/memory_limit.hpp"

#include <algorithm>

#include "proto/failure.hpp"
#include "storage/memory/memory_reserve.hpp"

namespace shardwire {
namespace {

constexpr std::uint64_t mebibyte = std::uint64_t{1} << 20U;

constexpr std::string_view ways_to_shrink =
    "give the table an eviction policy or 16-bit rows, keep it in files, or use more servers";

thread_local bool may_overcommit = false;

/// What stays free for saves, links, staged gradients and the kernel.
std::uint64_t margin_of(const FreeMemory& memory) {
  return std::min((64 * mebibyte) + (memory.total / 64), memory.total / 4) /
         (may_overcommit ? 2 : 1);
}

}  // namespace

MemoryLimit::Overcommit::Overcommit() { may_overcommit = true; }
MemoryLimit::Overcommit::~Overcommit() { may_overcommit = false; }

MemoryLimit::Claim& MemoryLimit::Claim::operator=(Claim&& other) noexcept {
  std::swap(limit_, other.limit_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

MemoryLimit::Claim::~Claim() {
  if (!limit_) return;
  const std::scoped_lock lock(limit_->mutex_);
  limit_->claimed_ -= bytes_;
}

void MemoryLimit::Claim::grow(std::size_t bytes) {
  if (!limit_) return;
  const std::scoped_lock lock(limit_->mutex_);
  if (!MemoryReserve::is_open()) limit_->check_room_for(bytes);
  limit_->claimed_ += bytes;
  bytes_ += bytes;
}

void MemoryLimit::check_capacity(std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  std::uint64_t capacity = max_bytes_ == 0 ? UINT64_MAX : max_bytes_;
  if (max_bytes_ == 0 && measure_) {
    for (const FreeMemory& memory : measure_())
      capacity = std::min(capacity, claimed_ + memory.free);
  }
  if (bytes <= capacity) return;
  fail(Code::out_of_memory, "the rows need at least {} bytes, but it has room for {}; {}, {}",
       bytes, capacity, max_bytes_ == 0 ? "add memory" : "raise --memory-limit", ways_to_shrink);
}

void MemoryLimit::check_room_for(std::size_t bytes) {
  if (max_bytes_ != 0 && claimed_ + bytes > max_bytes_ + (may_overcommit ? max_bytes_ / 2 : 0)) {
    fail(Code::out_of_memory,
         "its tables have reached their memory limit of {} bytes; raise --memory-limit, {}",
         max_bytes_, ways_to_shrink);
  }
  if (max_bytes_ != 0 || !measure_) return;
  if (bytes > allowance_) allowance_ = measure_allowance(bytes);
  allowance_ -= bytes;
}

// The allowance is a small part of what is free, since other servers may be taking that too.
std::uint64_t MemoryLimit::measure_allowance(std::size_t needed_bytes) const {
  std::uint64_t allowance = 32 * mebibyte;
  for (const FreeMemory& memory : measure_()) {
    if (memory.free < margin_of(memory) + needed_bytes) {
      fail(Code::out_of_memory,
           "its {} has {} of {} MiB of memory left, and tables must leave {} MiB free; add memory, "
           "{}",
           memory.is_cgroup ? "cgroup" : "host", memory.free / mebibyte, memory.total / mebibyte,
           margin_of(memory) / mebibyte, ways_to_shrink);
    }
    allowance = std::min(allowance, (memory.free - margin_of(memory)) / 16);
  }
  return std::max<std::uint64_t>(allowance, needed_bytes);
}

}  // namespace shardwire
