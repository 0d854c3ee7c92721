// The kinds of resource. Those that give no `Result` throw std::bad_alloc when memory runs out.
#pragma once

#include <shardwire/status.hpp>
#include <shardwire/view.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>

namespace shardwire {

/// Uninitialised heap memory. Blocks of a payload's size are recycled, because fresh ones would
/// cost page faults on every call.
MutableBytes allocate_bytes(std::size_t size);

namespace detail {

/// The bytes of so many values. Throws std::bad_alloc if no memory could hold them.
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
  /// So that it can grow to `size` without moving.
  void reserve(std::size_t size);

 private:
  MutableBytes room_;
};

/// `size` bytes of a file from any `offset`, or all from there on. The file must not shrink while
/// it is mapped.
Result<Bytes> map_file(const std::filesystem::path& file, std::uint64_t offset = 0,
                       std::optional<std::size_t> size = {});

/// Writes go to the file, which is created or lengthened as needed. Their room on the disk is
/// reserved here.
Result<MutableBytes> map_file_to_write(const std::filesystem::path& file, std::uint64_t offset,
                                       std::size_t size);

struct SharedMemory {
  MutableBytes bytes;
  /// For another process, through `fork` or a Unix socket. Open while a view of the bytes lives.
  int descriptor;
};

/// Zeroed, and at most 1 GiB. It has no name, and ends with its last view in any process.
Result<SharedMemory> create_shared_memory(std::size_t size);
/// Leaves the descriptor open.
Result<MutableBytes> map_shared_memory(int descriptor);

/// Zeroed whole pages, which take memory only once touched. They are huge pages where `size`
/// reaches one and the system allows. Aligned to `size` or a huge page, if that is a power of two.
MutableBytes map_pages(std::size_t size);

}  // namespace shardwire
