#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <span>

namespace shardwire {

/// A one-way byte stream in memory that two processes map. It must start zeroed. Neither end ever
/// blocks, and no value that one end writes can make the other access memory outside the ring.
struct Ring {
  static constexpr std::size_t size = std::size_t{256} << 10U;
  /// The most bytes per copy, so that the reader copies one piece while the writer copies the next.
  static constexpr std::size_t piece = size / 4;

  /// Set by an end that is about to sleep. The other end takes the flag and must then wake it.
  class WakeFlag {
   public:
    void set(bool wanted) { wanted_ = wanted ? 1 : 0; }
    bool take() { return wanted_ != 0 && wanted_.exchange(0) != 0; }

   private:
    std::atomic<std::uint32_t> wanted_;
  };

  // Kept apart to avoid false sharing, by 128 bytes because processors fetch cache lines in pairs.
  alignas(128) std::atomic<std::uint64_t> written;
  alignas(128) std::atomic<std::uint64_t> read;
  alignas(128) WakeFlag on_bytes;
  WakeFlag on_room;
  alignas(128) std::array<std::byte, size> bytes;

  std::span<std::byte> piece_at(std::uint64_t position, std::uint64_t most) {
    const std::size_t offset = position % size;
    return std::span(bytes).subspan(offset, std::min({most, size - offset, piece}));
  }
};

class RingWriter {
 public:
  explicit RingWriter(Ring& ring) : ring_(ring) {}

  /// Where the next bytes go. Empty if the ring is full.
  std::span<std::byte> room() {
    if (free() < Ring::piece) read_ = ring_.read;  // Reloading costs a cache miss.
    return ring_.piece_at(written_, free());
  }

  /// Publishes bytes written to `room()`. Returns whether the reader must be woken.
  bool commit(std::size_t count) {
    ring_.written = written_ += count;
    return ring_.on_bytes.take();
  }

  Ring::WakeFlag& wake_flag() { return ring_.on_room; }

 private:
  std::uint64_t free() const { return Ring::size - std::min(written_ - read_, Ring::size); }

  Ring& ring_;
  std::uint64_t written_ = 0;
  std::uint64_t read_ = 0;
};

class RingReader {
 public:
  explicit RingReader(Ring& ring) : ring_(ring) {}

  /// The next bytes to read. Empty if there are none.
  std::span<const std::byte> next() {
    __builtin_prefetch(&ring_.bytes[read_ % Ring::size]);  // Overlap the two cache misses.
    return ring_.piece_at(read_, ring_.written - read_);
  }

  /// Frees bytes from `next()`. Returns whether the writer must be woken.
  bool consume(std::size_t count) {
    read_ += count;
    // Publish once per piece. A waiting writer has filled the ring, so a whole piece will be read.
    if (read_ - published_ < Ring::piece) return false;
    ring_.read = published_ = read_;
    return ring_.on_room.take();
  }

  Ring::WakeFlag& wake_flag() { return ring_.on_bytes; }

 private:
  Ring& ring_;
  std::uint64_t read_ = 0;
  std::uint64_t published_ = 0;
};

}  // namespace shardwire
