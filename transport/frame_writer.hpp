#pragma once

#include <shardwire/broker/frame.hpp>

#include <sys/uio.h>

#include <deque>
#include <span>

#include "transport/precedence.hpp"

namespace shardwire {

/// Writes all of a frame, and returns its size, or writes nothing and returns 0.
std::size_t encode_if_it_fits(const Frame& frame, std::span<std::byte> room);

/// Turns frames into a byte stream, without copying their parts.
class FrameWriter {
 public:
  /// Where a frame lies among the pending bytes.
  struct Extent {
    std::size_t first;
    std::size_t size;
  };

  /// Puts the frame ahead of those that let it pass, and that have not begun to leave.
  Extent push(const Frame& frame);

  std::size_t pending_bytes() const { return pending_bytes_; }

  /// Describes the next bytes in as many of `room` as needed, and returns those.
  std::span<iovec> peek(std::span<iovec> room) const;

  /// The next bytes, as far as they lie together. There must be some.
  const Bytes& front() const { return pieces_.front().bytes; }

  /// Copies as many of the next bytes as fit, consumes them, and returns how many.
  std::size_t move_into(std::span<std::byte> room, bool past_cache = false);

  /// The first `count` pending bytes have left.
  void consume(std::size_t count);

  void clear() { consume(pending_bytes_); }

  /// Whether any bytes have left since this was last asked.
  bool take_activity() { return std::exchange(was_active_, false); }

 private:
  struct Piece {
    Bytes bytes;
    bool opens_frame = false;
    Precedence precedence{};  // Of the frame that it opens.
  };

  std::deque<Piece> pieces_;
  std::size_t pending_bytes_ = 0;
  bool was_active_ = false;
};

}  // namespace shardwire
