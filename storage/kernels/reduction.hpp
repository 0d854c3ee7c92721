#pragma once

#include <shardwire/elements.hpp>

#include <array>
#include <span>

namespace shardwire {

constexpr std::size_t size_of(Type type) {
  return std::array<std::size_t, 7>{4, 8, 2, 2, 4, 8, 1}[static_cast<std::size_t>(type)];
}

/// Reduces arrays in the order given, in blocks that stay in the cache. Types of 16 bits add up in
/// float32, and are rounded once.
///
/// With `narrow`, the type is float32 and travels as bfloat16. An operand that has not travelled is
/// rounded as if it had, and so is the destination if the result travels on. So all who get a
/// result get the same bits, wherever it was made.
struct Reduction {
  struct Operand {
    const std::byte* bytes;
    bool has_travelled;
  };

  Type type;
  Op op;
  bool narrow;
  std::span<const Operand> operands;
  std::size_t count;
  std::uint32_t divisor;    ///< 1 but in the last step of an average.
  std::byte* destination;   ///< May be an operand, or null.
  std::byte* onward;        ///< For the result as it travels, or null.
  bool past_cache = false;  ///< How to write there.
};

void run(const Reduction& reduction);

}  // namespace shardwire
