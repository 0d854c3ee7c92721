#pragma once

#include <shardwire/broker/frame.hpp>

#include <sys/uio.h>

#include <deque>
#include <span>

#include "transport/precedence.hpp"

namespace shardwire {

/// Encodes the whole frame into `room` and returns its size. Returns 0 if it does not fit.
std::size_t encode_if_it_fits(const Frame& frame, std::span<std::byte> room);

/// Turns frames into a byte stream, without copying their parts.
class FrameWriter {
 public:
  /// Where a frame lies among the pending bytes.
  struct Extent {
    std::size_t first;
    std::size_t size;
  };

  /// Queues the frame. It overtakes frames whose `Precedence` allows that, unless partly sent.
  Extent push(const Frame& frame);

  std::size_t pending_bytes() const { return pending_bytes_; }

  /// Points the entries of `room` at the next pending bytes, and returns the entries used.
  std::span<iovec> peek(std::span<iovec> room) const;

  /// The next contiguous run of pending bytes. Requires `pending_bytes() > 0`.
  const Bytes& front() const { return pieces_.front().bytes; }

  /// Copies as many of the next bytes as fit, consumes them, and returns how many.
  std::size_t move_into(std::span<std::byte> room, bool non_temporal = false);

  /// Drops the first `count` pending bytes, once they have been sent.
  void consume(std::size_t count);

  void clear() { consume(pending_bytes_); }

  /// Whether any bytes have been consumed since the last call.
  bool take_activity() { return std::exchange(was_active_, false); }

 private:
  struct Piece {
    Bytes bytes;
    bool opens_frame = false;
    Precedence precedence{};  // Set only if `opens_frame`.
  };

  std::deque<Piece> pieces_;
  std::size_t pending_bytes_ = 0;
  bool was_active_ = false;
};

}  // namespace shardwire
