// Arithmetic on arrays of elements, compiled for several instruction sets and chosen at run time.
// Every set gives the same bits.
#pragma once

#include <shardwire/elements.hpp>

namespace shardwire {

/// For bytes that come from another core or go to one. There `memcpy`, which uses the processor's
/// string instruction, can take three times as long.
void copy_across(const std::byte* from, std::byte* to, std::size_t size, bool past_cache = false);

/// Between floats and `half`, which is bfloat16 or float16.
void narrow(Type half, const float* from, void* to, std::size_t count);
void widen(Type half, const void* from, float* to, std::size_t count);

/// For types of 4 and 8 bytes. `to` may be `a` or `b`. An average is summed here.
void combine(Type type, Op op, const void* a, const void* b, void* to, std::size_t count);
void divide(Type type, void* values, std::size_t count, std::uint32_t divisor);

}  // namespace shardwire
