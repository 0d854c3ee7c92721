// Stores values and arrays so that they can be used in place, for example in a mapped file. Each is
// aligned to 8 bytes, and each 4 KiB page has a checksum. Checkpoints are made of such streams, and
// docs/formats.md gives their layout.
#pragma once

#include <shardwire/resource.hpp>

#include <algorithm>
#include <cstring>
#include <vector>

namespace shardwire {

/// A type that is stored as its raw bytes, so it should hold no pointers and no padding.
template <class T>
concept Storable = std::is_trivially_copyable_v<T> && alignof(T) <= 8;

/// Throws std::bad_alloc when memory runs out.
///
///     sw::WriteStream out;
///     out.write(step);
///     out.write_array<float>(weights);
///     sw::Bytes bytes = out.finish();
class WriteStream {
 public:
  /// `id` seeds every checksum, so that a page from another stream fails verification.
  explicit WriteStream(std::uint64_t id = 0) : WriteStream(id, 1) {}

  template <Storable T>
  void write(const T& value) {
    std::ranges::copy(std::as_bytes(std::span(&value, 1)), add(sizeof(T)));
  }

  /// Returns the position of the first element, for `ReadStream::array_at`. `values` must not point
  /// into this stream, whose buffer moves as it grows.
  template <Storable T>
  std::uint64_t write_array(std::span<const T> values) {
    const auto [position, room] = add_array<T>(values.size());
    std::ranges::copy(values, room.data());
    return position;
  }

  /// Like `write_array`, but returns a view that the caller must fill before `drain` or `finish`.
  template <Storable T>
  std::pair<std::uint64_t, View<T>> add_array(std::size_t count) {
    const std::uint64_t stored_count = count;
    const std::size_t offset = held() + sizeof stored_count;
    std::memcpy(add(sizeof stored_count + detail::bytes_of<T>(count)), &stored_count,
                sizeof stored_count);
    return {drained_ + offset, MutableBytes(heap_).slice(offset, count * sizeof(T)).as<T>()};
  }

  /// How many bytes are buffered: written, but not yet returned by `drain`.
  std::size_t held() const { return heap_->bytes().size(); }
  /// Removes and returns the buffered whole pages, so that a long stream needs little memory.
  Bytes drain();
  /// Returns the remaining bytes and the checksums. Nothing may be written afterwards.
  Bytes finish();

 private:
  friend class LockedFolder;
  friend class StateWriter;

  WriteStream(std::uint64_t id, std::uint64_t format);

  std::byte* add(std::size_t size);
  void sum(std::span<const std::byte> pages);

  std::uint64_t id_;
  std::shared_ptr<GrowingHeap> heap_ = std::make_shared<GrowingHeap>();
  std::uint64_t drained_ = 0;
  std::vector<std::uint64_t> sums_;
};

/// Reads values in the order written, and verifies each page on first use. Truncated or corrupt
/// data gives `damaged`. Copies share the record of verified pages. Const methods are thread-safe.
///
///     sw::ReadStream in = sw::ReadStream::open(sw::map_file("weights").value()).value();
///     int step = in.read<int>().value();
///     sw::View<const float> weights = in.read_array<float>().value();   // no copy
class ReadStream {
 public:
  /// Takes constant time. `bytes` must be aligned to 8 bytes.
  static Result<ReadStream> open(Bytes bytes);

  template <Storable T>
  Result<T> read() {
    const Result<View<const T>> value = take<T>(1);
    if (!value.ok()) return value.status();
    return *value.value().data();
  }

  template <Storable T>
  Result<View<const T>> read_array() {
    const Result<std::uint64_t> count = read<std::uint64_t>();
    if (!count.ok()) return count.status();
    return take<T>(count.value());
  }

  /// Random access: the `count` elements at `position`. Does not affect `read` or `read_array`.
  template <Storable T>
  Result<View<const T>> array_at(std::uint64_t position, std::uint64_t count) const {
    if (Status status = verify(position, count, sizeof(T), alignof(T)); !status.ok()) return status;
    return bytes_.slice(position, count * sizeof(T)).template as<const T>();
  }

  /// Verifies every page that has not been verified yet.
  Status verify() const { return verify(0, size_, 1, 1); }

  std::uint64_t id() const { return id_; }
  /// The position just past the last value.
  std::uint64_t end() const { return size_; }

 private:
  friend class CheckpointFile;

  ReadStream(Bytes bytes, std::uint64_t size, std::uint64_t id);

  template <class T>
  Result<View<const T>> take(std::uint64_t count) {
    Result<View<const T>> values = array_at<T>(position_, count);
    if (values.ok()) position_ += ((count * sizeof(T)) + 7) / 8 * 8;
    return values;
  }

  Status verify(std::uint64_t position, std::uint64_t count, std::size_t element_bytes,
                std::size_t alignment) const;
  Status verify_pages(std::uint64_t first, std::uint64_t end) const;
  static bool is_verified(std::uint64_t* pages, std::uint64_t position);

  Bytes bytes_;
  std::uint64_t size_;
  std::uint64_t id_;
  View<std::uint64_t> verified_;  // A bit for each page.
  std::uint64_t position_;
};

}  // namespace shardwire
