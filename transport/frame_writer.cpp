#include "transport/frame_writer.hpp"

#include <shardwire/resource.hpp>

#include <cstring>

namespace shardwire {

void FrameWriter::push(const Frame& frame) {
  FramePrefix prefix{static_cast<std::uint32_t>(frame.header.ByteSizeLong()), {}};
  for (std::size_t i = 0; i < frame_parts; ++i) {
    prefix.part_bytes[i] = static_cast<std::uint32_t>(frame.parts[i].size());
  }
  View<std::uint8_t> head = allocate<std::uint8_t>(sizeof prefix + prefix.header_bytes);
  std::memcpy(head.data(), &prefix, sizeof prefix);
  frame.header.SerializeWithCachedSizesToArray(head.data() + sizeof prefix);

  push(head.as<const std::byte>());
  for (const Bytes& part : frame.parts) {
    if (!part.empty()) push(part);
  }
}

void FrameWriter::push(Bytes piece) {
  pending_bytes_ += pieces_.emplace_back(std::move(piece)).size();
}

std::span<iovec> FrameWriter::peek(std::span<iovec> room) const {
  room = room.first(std::min(room.size(), pieces_.size()));
  for (std::size_t i = 0; i < room.size(); ++i) {
    room[i] = {const_cast<std::byte*>(pieces_[i].data()), pieces_[i].size()};
  }
  return room;
}

void FrameWriter::consume(std::size_t count) {
  pending_bytes_ -= count;
  while (count > 0) {
    Bytes& front = pieces_.front();
    if (count < front.size()) {
      front = front.slice(count, front.size() - count);
      return;
    }
    count -= front.size();
    pieces_.pop_front();
  }
}

}  // namespace shardwire
