#pragma once

#include <cstddef>

namespace shardwire {

/// How many floats fill a cache line.
inline constexpr std::size_t line_floats = 16;

[[gnu::always_inline]] inline void prefetch_row(const float* row, std::size_t width) {
  __builtin_prefetch(row);
  for (std::size_t at = line_floats; at < width; at += line_floats) __builtin_prefetch(row + at);
  if (width % line_floats != 0) __builtin_prefetch(row + width - 1);  // It may straddle a line.
}

}  // namespace shardwire
