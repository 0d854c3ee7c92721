// Arithmetic on arrays of elements, compiled for several instruction sets and chosen at run time.
// Every set gives the same bits.
#pragma once

#include <shardwire/elements.hpp>

namespace shardwire {

/// Copies bytes that another core wrote or will read, where `memcpy`'s string instruction can take
/// three times as long. `non_temporal` selects non-temporal stores.
void copy_across(const std::byte* from, std::byte* to, std::size_t size, bool non_temporal = false);

/// Convert between float32 and `half`, which is bfloat16 or float16.
void narrow(Type half, const float* from, void* to, std::size_t count);
void widen(Type half, const void* from, float* to, std::size_t count);

/// `to[i] = a[i] op b[i]`, for 4- and 8-byte types. `to` may be `a` or `b`. `average` only sums.
void combine(Type type, Op op, const void* a, const void* b, void* to, std::size_t count);
void divide(Type type, void* values, std::size_t count, std::uint32_t divisor);

}  // namespace shardwire
