// Ways to allocate or map memory. Functions that return no `Result` throw std::bad_alloc.
#pragma once

#include <shardwire/status.hpp>
#include <shardwire/view.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>

namespace shardwire {

/// Uninitialised heap memory. Payload-sized blocks are recycled, because fresh blocks would cost
/// page faults on every call.
MutableBytes allocate_bytes(std::size_t size);

namespace detail {

/// The size of `count` values in bytes. Throws std::bad_alloc if that exceeds PTRDIFF_MAX.
template <class T>
std::size_t bytes_of(std::size_t count) {
  if (count > PTRDIFF_MAX / sizeof(T)) throw std::bad_array_new_length();
  return count * sizeof(T);
}

}  // namespace detail

template <class T>
View<T> allocate(std::size_t count) {
  return allocate_bytes(detail::bytes_of<T>(count)).template as<T>();
}

MutableBytes copy_of(std::span<const std::byte> bytes);

/// Heap memory that can grow. Its views stay valid when it does, and keep their size.
///
///     auto heap = std::make_shared<sw::GrowingHeap>();
///     heap->grow_by(400);
///     sw::View<float> values(heap);
class GrowingHeap final : public Resource {
 public:
  GrowingHeap() : Resource({}) {}

  /// Adds uninitialised bytes at the end, and returns them. No other thread may be using a view.
  std::span<std::byte> grow_by(std::size_t size);
  /// Lets the heap grow to `size` bytes without moving.
  void reserve(std::size_t size);

 private:
  MutableBytes room_;
};

/// Maps `size` bytes of a file, or by default the rest, from an `offset` that need not be aligned.
/// The file must not shrink while it is mapped.
Result<Bytes> map_file(const std::filesystem::path& file, std::uint64_t offset = 0,
                       std::optional<std::size_t> size = {});

/// Maps a file for writing. Creates or extends the file as needed, and reserves the disk space.
Result<MutableBytes> map_file_to_write(const std::filesystem::path& file, std::uint64_t offset,
                                       std::size_t size);

struct SharedMemory {
  MutableBytes bytes;
  /// Share it through `fork` or a Unix socket. It stays open while a view of `bytes` exists.
  int descriptor;
};

/// Zeroed, anonymous, and at most 1 GiB. The memory is freed with its last view in any process.
Result<SharedMemory> create_shared_memory(std::size_t size);
/// Maps memory that `create_shared_memory` made. Does not close `descriptor`.
Result<MutableBytes> map_shared_memory(int descriptor);

/// Zeroed whole pages, which take memory only once touched. They are huge pages where `size`
/// reaches one and the system allows. Aligned to `size` or a huge page, if that is a power of two.
MutableBytes map_pages(std::size_t size);

}  // namespace shardwire
