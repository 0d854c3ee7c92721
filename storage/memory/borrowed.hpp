// Resources that borrow a caller's memory, and hardware sizes. Internal to the library.
#pragma once

#include <shardwire/resource.hpp>

namespace shardwire {

inline constexpr std::size_t cache_line_bytes = 64;
inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

/// Wraps the caller's memory for reading. Detaching copies the bytes.
Bytes borrow_input(std::span<const std::byte> bytes);

/// Wraps the caller's memory for writing. Detaching sends later writes to scratch memory.
MutableBytes borrow_output(std::span<std::byte> bytes);

}  // namespace shardwire
