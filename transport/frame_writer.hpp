#pragma once

#include <shardwire/broker/frame.hpp>

#include <sys/uio.h>

#include <deque>
#include <span>

namespace shardwire {

/// Turns frames into a byte stream, without copying their parts.
class FrameWriter {
 public:
  void push(const Frame& frame);

  std::size_t pending_bytes() const { return pending_bytes_; }

  /// Describes the next bytes in as many of `room` as needed, and returns those.
  std::span<iovec> peek(std::span<iovec> room) const;

  /// The first `count` pending bytes have left.
  void consume(std::size_t count);

  void clear() { consume(pending_bytes_); }

 private:
  void push(Bytes piece);

  std::deque<Bytes> pieces_;
  std::size_t pending_bytes_ = 0;
};

}  // namespace shardwire
