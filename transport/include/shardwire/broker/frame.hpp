#pragma once

#include <shardwire/view.hpp>
#include <shardwire/wire.pb.h>

#include <array>
#include <bit>
#include <cstdint>

namespace shardwire {

inline constexpr std::size_t frame_parts = 3;
inline constexpr std::size_t max_header_bytes = std::size_t{16} << 20U;
inline constexpr std::size_t max_part_bytes = std::size_t{64} << 20U;
/// Until the handshake is done, a frame has a header of at most this size and no parts.
inline constexpr std::size_t max_untrusted_header_bytes = 1024;

/// What a link carries: a header, and raw parts that no serializer touches.
struct Frame {
  wire::Header header{};
  std::array<Bytes, frame_parts> parts{};

  /// A buffer for the first part of the reply, set by the sender of a request. The receiver sees it
  /// only if the link shares memory, and can then save a copy by building the reply in it.
  MutableBytes loan{};

  std::size_t payload_bytes() const {
    std::size_t total = 0;
    for (const Bytes& part : parts) total += part.size();
    return total;
  }
};

/// The first bytes of a frame in a byte stream. Little-endian, as are the parts.
struct FramePrefix {
  std::uint32_t header_bytes;
  std::array<std::uint32_t, frame_parts> part_bytes;
};
static_assert(std::endian::native == std::endian::little);

}  // namespace shardwire
