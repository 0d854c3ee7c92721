#include "storage/kernels/element_kernels.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

// Highway includes this file again for each instruction set. The loops are plain and free of
// branches, and the compiler turns them into vector code. Highway's own conversions truncate.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "storage/kernels/element_kernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardwire::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Bits = std::uint32_t;

constexpr Bits magnitude_mask = 0x7fff'ffff;
constexpr Bits infinity_bits = 0x7f80'0000;
constexpr Bits half_rebias = Bits{127 - 15} << 23U;

/// Shifts right by `count` bits, rounding to nearest even.
HWY_INLINE Bits round_off(Bits bits, unsigned count) {
  return (bits + (Bits{1} << (count - 1)) - 1 + ((bits >> count) & 1U)) >> count;
}

HWY_INLINE Bits to_bfloat16(Bits bits) {
  const bool is_nan =
      static_cast<std::int32_t>(bits & magnitude_mask) > std::int32_t{infinity_bits};
  return is_nan ? (bits >> 16U) | 0x40U : round_off(bits, 16);
}

HWY_INLINE Bits to_float16(Bits bits) {
  const Bits magnitude = bits & magnitude_mask;
  // Below 2^-14 a float16 counts in steps of 2^-24, and so does a float from 0.5 on.
  const Bits tiny = std::bit_cast<Bits>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f00'0000U;
  const Bits normal = std::min(round_off(magnitude - half_rebias, 13), Bits{0x7c00});
  const Bits finite = magnitude < 0x3880'0000U ? tiny : normal;
  return ((bits >> 16U) & 0x8000U) | (magnitude > infinity_bits ? 0x7e00U : finite);
}

HWY_INLINE Bits from_float16(Bits half) {
  const Bits magnitude = half & 0x7fffU;
  const auto tiny = std::bit_cast<Bits>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  const Bits large = (magnitude << 13U) + (magnitude >= 0x7c00U ? 2 * half_rebias : half_rebias);
  return ((half & 0x8000U) << 16U) | (magnitude < 0x400U ? tiny : large);
}

void copy_all(const std::byte* from, std::byte* to, std::size_t size, bool non_temporal) {
  const hn::ScalableTag<Bits> d;
  const std::size_t vector = hn::Lanes(d) * sizeof(Bits);
  const auto load = [&](std::size_t at)
                        HWY_ATTR { return hn::LoadU(d, reinterpret_cast<const Bits*>(from + at)); };
  std::size_t at = std::min(size, -reinterpret_cast<std::uintptr_t>(to) % 64);
  std::memcpy(to, from, at);
  if (non_temporal) {
    for (; at + vector <= size; at += vector)
      hn::Stream(load(at), d, reinterpret_cast<Bits*>(to + at));
    hwy::FlushStream();
  } else {
    for (; at + vector <= size; at += vector)
      hn::Store(load(at), d, reinterpret_cast<Bits*>(to + at));
  }
  std::memcpy(to + at, from + at, size - at);
}

void narrow_all(Type half, const float* from, std::uint16_t* to, std::size_t count) {
  if (half == Type::bfloat16) {
    for (std::size_t i = 0; i < count; ++i)
      to[i] = static_cast<std::uint16_t>(to_bfloat16(std::bit_cast<Bits>(from[i])));
  } else {
    for (std::size_t i = 0; i < count; ++i)
      to[i] = static_cast<std::uint16_t>(to_float16(std::bit_cast<Bits>(from[i])));
  }
}

void widen_all(Type half, const std::uint16_t* from, float* to, std::size_t count) {
  if (half == Type::bfloat16) {
    for (std::size_t i = 0; i < count; ++i) to[i] = std::bit_cast<float>(Bits{from[i]} << 16U);
  } else {
    for (std::size_t i = 0; i < count; ++i) to[i] = std::bit_cast<float>(from_float16(from[i]));
  }
}

template <class T>
HWY_INLINE void each_pair(const void* a, const void* b, void* to, std::size_t count,
                          auto function) {
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) {
    static_cast<T*>(to)[i] = function(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
  }
}

/// Sums and products are computed in `Wrapping`, which is unsigned for integers so that they wrap.
template <class T, class Wrapping>
void combine_as(Op op, const void* a, const void* b, void* to, std::size_t count) {
  // NOLINTBEGIN(misc-redundant-expression): only a NaN differs from itself.
  if (op == Op::min) {
    each_pair<T>(a, b, to, count, [](T x, T y) HWY_ATTR { return y < x || y != y ? y : x; });
  } else if (op == Op::max) {
    each_pair<T>(a, b, to, count, [](T x, T y) HWY_ATTR { return y > x || y != y ? y : x; });
  } else if (op == Op::product) {
    each_pair<Wrapping>(a, b, to, count, [](Wrapping x, Wrapping y) HWY_ATTR { return x * y; });
  } else {
    each_pair<Wrapping>(a, b, to, count, [](Wrapping x, Wrapping y) HWY_ATTR { return x + y; });
  }
  // NOLINTEND(misc-redundant-expression)
}

void combine_all(Type type, Op op, const void* a, const void* b, void* to, std::size_t count) {
  if (type == Type::float32) combine_as<float, float>(op, a, b, to, count);
  if (type == Type::float64) combine_as<double, double>(op, a, b, to, count);
  if (type == Type::int32) combine_as<std::int32_t, std::uint32_t>(op, a, b, to, count);
  if (type == Type::int64) combine_as<std::int64_t, std::uint64_t>(op, a, b, to, count);
}

template <class T>
void divide_as(void* values, std::size_t count, std::uint32_t divisor) {
  for (std::size_t i = 0; i < count; ++i) static_cast<T*>(values)[i] /= static_cast<T>(divisor);
}

void divide_all(Type type, void* values, std::size_t count, std::uint32_t divisor) {
  if (type == Type::float32) divide_as<float>(values, count, divisor);
  if (type == Type::float64) divide_as<double>(values, count, divisor);
  if (type == Type::int32) divide_as<std::int32_t>(values, count, divisor);
  if (type == Type::int64) divide_as<std::int64_t>(values, count, divisor);
}

}  // namespace
}  // namespace shardwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwire {

HWY_EXPORT(copy_all);
HWY_EXPORT(narrow_all);
HWY_EXPORT(widen_all);
HWY_EXPORT(combine_all);
HWY_EXPORT(divide_all);

void copy_across(const std::byte* from, std::byte* to, std::size_t size, bool non_temporal) {
  if (size > 2048) return HWY_DYNAMIC_DISPATCH(copy_all)(from, to, size, non_temporal);
  std::copy_n(from, size, to);
}

void narrow(Type half, const float* from, void* to, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(narrow_all)(half, from, static_cast<std::uint16_t*>(to), count);
}

void widen(Type half, const void* from, float* to, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(widen_all)(half, static_cast<const std::uint16_t*>(from), to, count);
}

void combine(Type type, Op op, const void* a, const void* b, void* to, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(combine_all)(type, op, a, b, to, count);
}

void divide(Type type, void* values, std::size_t count, std::uint32_t divisor) {
  HWY_DYNAMIC_DISPATCH(divide_all)(type, values, count, divisor);
}

BFloat16::BFloat16(float value) : bits() { narrow(Type::bfloat16, &value, &bits, 1); }
Float16::Float16(float value) : bits() { narrow(Type::float16, &value, &bits, 1); }

BFloat16::operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

Float16::operator float() const {
  float value = 0;
  widen(Type::float16, &bits, &value, 1);
  return value;
}

}  // namespace shardwire
#endif
