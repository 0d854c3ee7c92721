#pragma once

#include <shardwire/status.hpp>

#include <functional>
#include <span>
#include <vector>

#include "transport/loans.hpp"

namespace shardwire {

/// Decodes frames from a byte stream that may be split anywhere. Unusable after a failure.
class FrameReader {
 public:
  /// Receives each complete frame, and returns whether to keep reading.
  using Sink = std::function<bool(Frame&&)>;

  FrameReader(const Loans& loans, Sink sink) : loans_(loans), sink_(std::move(sink)) {}

  void trust() { trusted_ = true; }
  bool trusted() const { return trusted_; }

  /// The buffer for the stream's next bytes. Never empty. Reading directly into it saves a copy.
  std::span<std::byte> room() { return piece().subspan(filled_); }

  /// Call after writing `count` bytes to `room()`.
  Status advance(std::size_t count);

  /// Copies `bytes` into `room()` and advances, as many times as needed.
  Status feed(std::span<const std::byte> bytes);

  /// Whether any bytes have arrived since the last call.
  bool take_activity() { return std::exchange(was_active_, false); }

 private:
  // A frame's pieces, in the order of the stream. The parts follow the header.
  static constexpr std::size_t prefix_piece = 0;
  static constexpr std::size_t header_piece = 1;
  static constexpr std::size_t first_part_piece = 2;

  std::span<std::byte> piece();
  Status accept_prefix();
  Status accept_header();
  void finish_frame();

  const Loans& loans_;
  Sink sink_;
  bool trusted_ = false;
  bool stopped_ = false;
  bool was_active_ = false;

  std::size_t piece_ = prefix_piece;
  std::size_t filled_ = 0;
  FramePrefix prefix_{};
  std::vector<std::byte> header_bytes_;
  Frame frame_;
  std::array<MutableBytes, frame_parts> parts_;
};

}  // namespace shardwire
