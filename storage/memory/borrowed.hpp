// What only the library needs of resources.
#pragma once

#include <shardwire/resource.hpp>

namespace shardwire {

inline constexpr std::size_t cache_line_bytes = 64;
inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

/// Someone else's memory, to read. Detaching copies it.
Bytes borrow_input(std::span<const std::byte> bytes);

/// Someone else's memory, to write. Detaching sends later writes to scratch memory.
MutableBytes borrow_output(std::span<std::byte> bytes);

}  // namespace shardwire
