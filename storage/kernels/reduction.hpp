#pragma once

#include <shardwire/elements.hpp>

#include <array>
#include <span>

namespace shardwire {

constexpr std::size_t size_of(Type type) {
  return std::array<std::size_t, 7>{4, 8, 2, 2, 4, 8, 1}[static_cast<std::size_t>(type)];
}

/// Reduces arrays in the order given, in blocks that stay in the cache. 16-bit types are reduced in
/// float32, and rounded once.
///
/// With `narrow`, the type is float32 and is sent as bfloat16. Local operands are rounded to
/// bfloat16 too, and so is the destination if the result is sent on. So every member gets the same
/// bits, whichever member computed them.
struct Reduction {
  struct Operand {
    const std::byte* bytes;
    bool is_received;  // Received from a peer, and so already in the wire type.
  };

  Type type;
  Op op;
  bool narrow;
  std::span<const Operand> operands;
  std::size_t count;
  std::uint32_t divisor;      ///< 1, except in the last step of an average.
  std::byte* destination;     ///< May be an operand, or null.
  std::byte* send_buffer;     ///< Gets the result in the wire type, for sending. May be null.
  bool non_temporal = false;  ///< Write `send_buffer` with non-temporal stores.
};

void run(const Reduction& reduction);

}  // namespace shardwire
