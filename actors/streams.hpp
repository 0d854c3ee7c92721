// The streams of the delivery layer. Each has its own order and its own credit.
#pragma once

#include <cstdint>

namespace shardwire {

/// Joining, leaving and the catalog.
inline constexpr std::uint64_t control_stream = 0;
inline constexpr std::uint64_t barrier_stream = 1;
/// A table's id is its stream.
inline constexpr std::uint64_t first_table_stream = 16;

}  // namespace shardwire
