#pragma once

#include <shardwire/status.hpp>
#include <shardwire/view.hpp>

#include <atomic>
#include <cstdint>

#include "storage/memory/descriptor.hpp"

namespace shardwire {

inline constexpr std::size_t max_segment_bytes = std::size_t{1} << 30U;
/// Below this size, copying a payload is faster than lending its memory to the peer.
inline constexpr std::size_t least_lent_bytes = std::size_t{8} << 10U;

/// Shared memory that another process can map, or a network card can register. It has no name in
/// any file system, so it is freed with its last holder, even after a crash.
class Segment final : public Resource, public std::enable_shared_from_this<Segment> {
 public:
  /// Zeroed. All its pages are reserved and its size is sealed, so no access raises SIGBUS.
  static Result<std::shared_ptr<Segment>> create(std::size_t size);

  /// Like `create`, for callers that can do without. Returns null on a failure, or if segments
  /// already hold 256 descriptors or a quarter of the process's limit.
  static std::shared_ptr<Segment> create_if_cheap(std::size_t size);

  /// Maps another process's segment and closes `file`, so the segment cannot be passed on.
  static Result<std::shared_ptr<Segment>> open(Descriptor file);

  /// The segment that a view lies in, or null.
  template <class T>
  static Segment* of(const View<T>& view) {
    // Links retain and `mark_unreusable` a segment even if their view of its bytes is const.
    return const_cast<Segment*>(dynamic_cast<const Segment*>(view.resource()));
  }

  /// How many segments this process has destroyed.
  static std::uint64_t ended();

  ~Segment() override;

  /// Never reused within the process.
  std::uint64_t id() const { return id_; }

  /// The descriptor that another process can `open`. Empty after `close_file`.
  const Descriptor& file() const { return file_; }
  void close_file();

  /// Marks the segment as unsafe to reuse, because a peer may access it at any later time.
  void mark_unreusable() { is_unreusable_ = true; }
  bool is_unreusable() const { return is_unreusable_; }

 private:
  Segment(std::span<std::byte> pages, Descriptor file);

  static Result<std::shared_ptr<Segment>> map(Descriptor file, std::size_t size);

  std::uint64_t id_;
  Descriptor file_;
  std::atomic<bool> is_unreusable_ = false;
};

}  // namespace shardwire
