#pragma once

#include <cstddef>

#include "storage/memory/borrowed.hpp"

namespace shardwire {

[[gnu::always_inline]] inline void prefetch_row(const void* row, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(row);
  __builtin_prefetch(first);
  for (std::size_t at = cache_line_bytes; at < bytes; at += cache_line_bytes)
    __builtin_prefetch(first + at);
  if (bytes % cache_line_bytes != 0)
    __builtin_prefetch(first + bytes - 1);  // It may straddle a line.
}

}  // namespace shardwire
