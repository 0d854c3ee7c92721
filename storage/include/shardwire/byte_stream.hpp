// Storing values and arrays so that they can be used where they lie, in a mapped file for one.
// Each starts at a multiple of 8 bytes, and every 4 KiB have a checksum. Checkpoints are made of
// such streams, and docs/formats.md has their layout.
#pragma once

#include <shardwire/resource.hpp>

#include <algorithm>
#include <cstring>
#include <vector>

namespace shardwire {

/// Is stored as its bytes, so it should hold no pointer and no padding.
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
  /// `id` goes into every checksum, so that no other stream's pages pass for this one's.
  explicit WriteStream(std::uint64_t id = 0);

  template <Storable T>
  void write(const T& value) {
    std::ranges::copy(std::as_bytes(std::span(&value, 1)), add(sizeof(T)));
  }

  /// Returns the position of its first element, for `ReadStream::array_at`. The values must not lie
  /// in this stream, which moves as it grows.
  template <Storable T>
  std::uint64_t write_array(std::span<const T> values) {
    const auto [position, room] = add_array<T>(values.size());
    std::ranges::copy(values, room.data());
    return position;
  }

  /// Like `write_array`, but gives room to fill before the stream is drained or finished.
  template <Storable T>
  std::pair<std::uint64_t, View<T>> add_array(std::size_t count) {
    const std::uint64_t stored_count = count;
    const std::size_t offset = held() + sizeof stored_count;
    std::memcpy(add(sizeof stored_count + detail::bytes_of<T>(count)), &stored_count,
                sizeof stored_count);
    return {drained_ + offset, MutableBytes(heap_).slice(offset, count * sizeof(T)).as<T>()};
  }

  /// How many bytes have not been given out yet.
  std::size_t held() const { return heap_->bytes().size(); }
  /// Gives out most of them, so that a long stream needs little memory.
  Bytes drain();
  /// Gives out the rest, with the checksums. Nothing may be written afterwards.
  Bytes finish();

 private:
  std::byte* add(std::size_t size);
  void sum(std::span<const std::byte> pages);

  std::uint64_t id_;
  std::shared_ptr<GrowingHeap> heap_ = std::make_shared<GrowingHeap>();
  std::uint64_t drained_ = 0;
  std::vector<std::uint64_t> sums_;
};

/// Reads in the order written, and verifies each page when it is first used. Whatever is cut or
/// changed gives `damaged`. Copies share what was verified, and any thread may call the const
/// methods.
///
///     sw::ReadStream in = sw::ReadStream::open(sw::map_file("weights").value()).value();
///     int step = in.read<int>().value();
///     sw::View<const float> weights = in.read_array<float>().value();   // no copy
class ReadStream {
 public:
  /// Takes as long for any size. The bytes must start at a multiple of 8.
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

  /// Any `count` elements, in any order.
  template <Storable T>
  Result<View<const T>> array_at(std::uint64_t position, std::uint64_t count) const {
    if (Status status = verify(position, count, sizeof(T), alignof(T)); !status.ok()) return status;
    return bytes_.slice(position, count * sizeof(T)).template as<const T>();
  }

  /// Verifies all that has not been.
  Status verify() const { return verify(0, size_, 1, 1); }

  std::uint64_t id() const { return id_; }
  /// The position after all that was written.
  std::uint64_t end() const { return size_; }

 private:
  friend class Layer;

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
  /// Of the page that holds this position.
  bool is_verified(std::uint64_t position) const;

  Bytes bytes_;
  std::uint64_t size_;
  std::uint64_t id_;
  View<std::uint64_t> verified_;  // A bit for each page.
  std::uint64_t position_;
};

}  // namespace shardwire
