#include "transport/frame_writer.hpp"

#include <shardwire/resource.hpp>

#include <algorithm>
#include <cstring>

#include "storage/kernels/element_kernels.hpp"

namespace shardwire {
namespace {

FramePrefix prefix_of(const Frame& frame) {
  FramePrefix prefix{static_cast<std::uint32_t>(frame.header.ByteSizeLong()), {}};
  for (std::size_t i = 0; i < frame_parts; ++i) {
    prefix.part_bytes[i] = static_cast<std::uint32_t>(frame.parts[i].size());
  }
  return prefix;
}

/// Writes the prefix and the header, and returns where they end.
std::byte* write_head(const FramePrefix& prefix, const wire::Header& header, std::byte* into) {
  std::memcpy(into, &prefix, sizeof prefix);
  header.SerializeWithCachedSizesToArray(reinterpret_cast<std::uint8_t*>(into + sizeof prefix));
  return into + sizeof prefix + prefix.header_bytes;
}

}  // namespace

std::size_t encode_if_it_fits(const Frame& frame, std::span<std::byte> room) {
  const FramePrefix prefix = prefix_of(frame);
  const std::size_t size = sizeof prefix + prefix.header_bytes + frame.payload_bytes();
  if (size > room.size()) return 0;
  std::byte* next = write_head(prefix, frame.header, room.data());
  for (const Bytes& part : frame.parts) next = std::copy_n(part.data(), part.size(), next);
  return size;
}

FrameWriter::Extent FrameWriter::push(const Frame& frame) {
  const FramePrefix prefix = prefix_of(frame);
  MutableBytes head = allocate_bytes(sizeof prefix + prefix.header_bytes);
  write_head(prefix, frame.header, head.data());
  Precedence precedence{.stream = frame.header.stream(), .priority = frame.header.priority()};
  if (frame.header.sequence() == 0) precedence.passes_left = 0;  // For example, handshake frames.

  Extent extent{pending_bytes_, head.size() + frame.payload_bytes()};
  auto position = pieces_.end();
  std::size_t before = pending_bytes_;
  for (auto it = position; precedence.priority != 0 && it != pieces_.begin();) {
    before -= (--it)->bytes.size();
    if (!it->opens_frame) continue;
    if (!it->precedence.lets_pass(precedence)) break;
    position = it;
    extent.first = before;
  }
  const auto add = [&](Piece&& piece) {
    const std::size_t size = piece.bytes.size();
    position = std::next(pieces_.insert(position, std::move(piece)));
    pending_bytes_ += size;
  };
  add({std::move(head), true, precedence});
  for (const Bytes& part : frame.parts) {
    if (!part.empty()) add({part});
  }
  return extent;
}

std::span<iovec> FrameWriter::peek(std::span<iovec> room) const {
  room = room.first(std::min(room.size(), pieces_.size()));
  for (std::size_t i = 0; i < room.size(); ++i) {
    room[i] = {const_cast<std::byte*>(pieces_[i].bytes.data()), pieces_[i].bytes.size()};
  }
  return room;
}

std::size_t FrameWriter::move_into(std::span<std::byte> room, bool non_temporal) {
  std::size_t total = 0;
  while (total < room.size() && !pieces_.empty()) {
    const std::size_t count = std::min(front().size(), room.size() - total);
    copy_across(front().data(), &room[total], count, non_temporal);
    consume(count);
    total += count;
  }
  return total;
}

void FrameWriter::consume(std::size_t count) {
  pending_bytes_ -= count;
  was_active_ |= count > 0;
  while (count > 0) {
    Bytes& front = pieces_.front().bytes;
    if (count < front.size()) {
      pieces_.front().opens_frame = false;
      front = front.slice(count, front.size() - count);
      return;
    }
    count -= front.size();
    pieces_.pop_front();
  }
}

}  // namespace shardwire
