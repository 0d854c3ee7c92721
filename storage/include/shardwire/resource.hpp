// The kinds of resource. Making one throws std::bad_alloc when memory runs out.
#pragma once

#include <shardwire/view.hpp>

namespace shardwire {

inline constexpr std::size_t cache_line_bytes = 64;
inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

/// Uninitialised heap memory. Blocks of a payload's size are recycled, because fresh ones would
/// cost page faults on every call.
MutableBytes allocate_bytes(std::size_t size);

template <class T>
View<T> allocate(std::size_t count) {
  return allocate_bytes(count * sizeof(T)).template as<T>();
}

MutableBytes copy_of(std::span<const std::byte> bytes);

/// Zeroed whole pages, which take memory only once touched. They are huge pages where `size`
/// reaches one and the system allows. Aligned to `size` or a huge page, if that is a power of two.
MutableBytes map_pages(std::size_t size);

/// Someone else's memory, to read. Detaching copies it.
Bytes borrow_input(std::span<const std::byte> bytes);

/// Someone else's memory, to write. Detaching sends later writes to scratch memory.
MutableBytes borrow_output(std::span<std::byte> bytes);

}  // namespace shardwire
