#include "transport/frame_reader.hpp"

#include <shardwire/resource.hpp>

#include <algorithm>

#include "proto/failure.hpp"
#include "storage/kernels/element_kernels.hpp"

namespace shardwire {

std::span<std::byte> FrameReader::piece() {
  if (piece_ == prefix_piece) return std::as_writable_bytes(std::span(&prefix_, 1));
  if (piece_ == header_piece) return header_bytes_;
  return parts_[piece_ - first_part_piece].span();
}

Status FrameReader::feed(std::span<const std::byte> bytes) {
  while (!bytes.empty() && !stopped_) {
    const std::span<std::byte> into = room();
    const std::size_t count = std::min(into.size(), bytes.size());
    copy_across(bytes.data(), into.data(), count);
    bytes = bytes.subspan(count);
    if (Status status = advance(count); !status.ok()) return status;
  }
  return {};
}

Status FrameReader::advance(std::size_t count) try {
  was_active_ = true;
  for (filled_ += count; filled_ == piece().size();) {
    if (piece_ < first_part_piece) {
      Status status = piece_ == prefix_piece ? accept_prefix() : accept_header();
      if (!status.ok()) return status;
    }
    filled_ = 0;
    if (++piece_ == first_part_piece + frame_parts) finish_frame();
  }
  return {};
} catch (const std::bad_alloc&) {
  return {Code::out_of_memory, "out of memory while receiving a frame"};
}

Status FrameReader::accept_prefix() {
  const std::size_t header_limit = trusted_ ? max_header_bytes : max_untrusted_header_bytes;
  const std::size_t part_limit = trusted_ ? max_part_bytes : 0;
  if (prefix_.header_bytes > header_limit || std::ranges::max(prefix_.part_bytes) > part_limit) {
    return {Code::protocol_error, trusted_ ? "it sent a frame over the size limit"
                                           : "it does not speak Shardwire's protocol"};
  }
  header_bytes_.resize(prefix_.header_bytes);
  return {};
}

Status FrameReader::accept_header() {
  if (!frame_.header.ParseFromArray(header_bytes_.data(), static_cast<int>(header_bytes_.size()))) {
    return {Code::protocol_error, "it sent a damaged header"};
  }
  parts_[0] = loans_.landing(frame_.header, prefix_.part_bytes[0]);
  for (std::size_t i = 0; i < frame_parts; ++i) {
    if (parts_[i].empty() && prefix_.part_bytes[i] != 0)
      parts_[i] = allocate_bytes(prefix_.part_bytes[i]);
  }
  return {};
}

void FrameReader::finish_frame() {
  for (std::size_t i = 0; i < frame_parts; ++i) frame_.parts[i] = std::move(parts_[i]);
  piece_ = prefix_piece;
  stopped_ = !sink_(std::move(frame_));
  frame_.parts = {};
  frame_.loan = {};
}

}  // namespace shardwire
