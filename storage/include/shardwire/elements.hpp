// The element types that collectives move and reduce.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <type_traits>

namespace shardwire {

/// The upper 16 bits of a float. Conversion rounds to nearest even, and a NaN stays a NaN.
struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const;

  std::uint16_t bits;
};

/// IEEE 754 binary16. Conversion rounds to nearest even, and a NaN stays a NaN.
struct Float16 {
  Float16() = default;
  explicit Float16(float value);
  explicit operator float() const;

  std::uint16_t bits;
};

enum class Type : std::uint8_t { float32, float64, bfloat16, float16, int32, int64, bytes };

/// Integers wrap around, and their average is rounded toward zero. `min` and `max` propagate NaNs.
enum class Op : std::uint8_t { sum, product, min, max, average };

/// The format in which float32 values are sent.
enum class Wire : std::uint8_t { float32, bf16 };

template <class T>
consteval Type type_of() {
  if constexpr (std::is_same_v<T, float>) {
    return Type::float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return Type::float64;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return Type::bfloat16;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return Type::float16;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) >= 4) {
    return sizeof(T) == 4 ? Type::int32 : Type::int64;
  } else {
    static_assert(sizeof(T) == 1, "no such element type; to move it, pass std::as_bytes of it");
    return Type::bytes;
  }
}

/// A non-owning parameter type for any contiguous range of float, double, BFloat16, Float16,
/// int32_t, int64_t or single bytes. `Void` is const if the range is only read.
template <class Void>
struct Elements {
  Elements() = default;
  Elements(Void* first, std::size_t size, Type element_type)
      : data(first), count(size), type(element_type) {}

  template <std::ranges::contiguous_range Range>
    requires std::is_convertible_v<decltype(std::ranges::data(std::declval<Range&>())), Void*> &&
                 (std::is_const_v<Void> || std::ranges::borrowed_range<Range>)
  Elements(Range&& range)
      : data(std::ranges::data(range)),
        count(std::ranges::size(range)),
        type(type_of<std::ranges::range_value_t<Range>>()) {}

  Void* data = nullptr;
  std::size_t count = 0;
  Type type = Type::bytes;
};

}  // namespace shardwire
