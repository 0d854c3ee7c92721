#pragma once

#include <shardwire/status.hpp>
#include <shardwire/view.hpp>

#include <atomic>
#include <cstdint>

#include "storage/memory/descriptor.hpp"

namespace shardwire {

inline constexpr std::size_t max_segment_bytes = std::size_t{1} << 30U;
/// Fewer bytes than this are copied sooner than they are lent.
inline constexpr std::size_t least_lent_bytes = std::size_t{8} << 10U;

/// Whole pages that another process can map, or a network card can be given. They have no name in
/// any file system, so they end with their last holder, however that ends.
class Segment final : public Resource, public std::enable_shared_from_this<Segment> {
 public:
  /// Zeroed. All its pages are reserved and its size is sealed, so no access raises SIGBUS.
  static Result<std::shared_ptr<Segment>> create(std::size_t size);

  /// Like `create`, for a user that can do without. Null on a failure, and while segments hold
  /// their share of the process's descriptors.
  static std::shared_ptr<Segment> create_if_cheap(std::size_t size);

  /// Maps what another process created. It cannot be passed on.
  static Result<std::shared_ptr<Segment>> open(Descriptor file);

  /// The segment that a view lies in, or null.
  template <class T>
  static Segment* of(const View<T>& view) {
    // Links keep a segment alive and mark it, whatever they may do with its bytes.
    return const_cast<Segment*>(dynamic_cast<const Segment*>(view.resource()));
  }

  /// Rises whenever a segment of this process ends.
  static std::uint64_t ended();

  ~Segment() override;

  /// Never reused within the process.
  std::uint64_t id() const { return id_; }

  /// What another process can `open`, if there still is such a thing.
  const Descriptor& file() const { return file_; }
  void close_file();

  /// A peer may use these pages for all time, and will not say when it is done.
  void spoil() { spoiled_ = true; }
  bool spoiled() const { return spoiled_; }

 private:
  Segment(std::span<std::byte> pages, Descriptor file);

  static Result<std::shared_ptr<Segment>> map(Descriptor file, std::size_t size);

  std::uint64_t id_;
  Descriptor file_;
  std::atomic<bool> spoiled_ = false;
};

}  // namespace shardwire
