#pragma once

#include <shardwire/byte_stream.hpp>
#include <shardwire/checkpoint.pb.h>

#include "storage/checkpoint/block.hpp"
#include "storage/checkpoint/disk.hpp"
#include "storage/memory/borrowed.hpp"

namespace shardwire {

/// Whether the kernel may read more of a file than is asked for.
enum class ReadAhead : std::uint8_t { on, off };

/// A mapped file that a manifest lists: a layer or a state file. Its contents are treated as
/// untrusted. Methods throw `Error` with the file's name, and are thread-safe.
class CheckpointFile {
 public:
  CheckpointFile(Disk& disk, Disk::Path path, const wire::Generation::Layer& expected,
                 ReadAhead read_ahead);

  const Disk::Path& path() const { return path_; }
  std::uint64_t id() const { return stream_.id(); }
  std::uint64_t size() const { return stream_.end(); }

  /// Verifies and returns an array, which is valid while this object exists.
  template <class T>
  std::span<const T> array(std::uint64_t position, std::uint64_t count) const {
    check(stream_.verify(position, count, sizeof(T), alignof(T)));
    return {reinterpret_cast<const T*>(stream_.bytes_.data() + position), count};
  }

  /// As `array` for one element, and quicker.
  template <class T>
  T value(std::uint64_t position) const {
    const bool is_ready = position % sizeof(T) == 0 && position + sizeof(T) <= size() &&
                          position < size() && is_verified(position);
    return is_ready ? *reinterpret_cast<const T*>(data_ + position) : array<T>(position, 1)[0];
  }

  /// The range's address if it is verified already, and lies on at most two pages. Else null.
  const std::byte* if_verified(std::uint64_t position, std::size_t bytes) const {
    const bool is_ready = position < size() && bytes <= size() - position &&
                          bytes <= checksum_page_bytes && is_verified(position) &&
                          is_verified(position + bytes - 1);
    return is_ready ? data_ + position : nullptr;
  }

  /// Turns a result of `array` into a view that keeps the mapping alive.
  template <class T>
  View<const T> view(std::span<const T> array) const {
    const auto bytes = std::as_bytes(array);
    return stream_.bytes_.slice(bytes.data() - stream_.bytes_.data(), bytes.size())
        .template as<const T>();
  }

  /// The range if it exists and is not verified yet, and so is probably not resident. Else empty.
  std::span<const std::byte> if_unverified(std::uint64_t position, std::size_t size) const;

  void prefetch(std::uint64_t position) const {
    __builtin_prefetch(data_ + std::min(position, size()));
  }

  /// Hints that the whole file will be read sequentially.
  void expect_one_pass() const;
  /// The same for a range. The kernel then reads little else, even if the range is small.
  void expect_one_pass(std::uint64_t first, std::uint64_t end) const;
  void verify() const { check(stream_.verify()); }

 protected:
  [[noreturn]] void throw_about_file(const Status& status) const;

 private:
  void check(const Status& status) const {
    if (!status.ok()) throw_about_file(status);
  }

  bool is_verified(std::uint64_t position) const {
    return ReadStream::is_verified(verified_, position);
  }

  Disk::Path path_;
  ReadStream stream_;
  // The stream's, which never move.
  const std::byte* data_ = stream_.bytes_.data();
  std::uint64_t* verified_ = stream_.verified_.data();
};

/// Maps a file of a checkpoint. Throws `Error` with its name.
ReadStream open_stream(Disk& disk, const Disk::Path& file, ReadAhead read_ahead = ReadAhead::on);

/// Returns false if the bytes do not parse as `message`.
bool parse_stored(std::span<const char> bytes, google::protobuf::MessageLite& message);

/// Prefixes a failure with the file's name, as in `"a/b" is damaged: it is truncated`.
Status about_file(const Disk::Path& file, const Status& status);

}  // namespace shardwire
