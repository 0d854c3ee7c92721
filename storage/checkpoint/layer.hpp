#pragma once

#include <shardwire/byte_stream.hpp>
#include <shardwire/checkpoint.pb.h>

#include "storage/checkpoint/block.hpp"
#include "storage/checkpoint/disk.hpp"
#include "storage/memory/borrowed.hpp"

namespace shardwire {

/// A mapped file of rows: what one shard wrote in one save. Its contents are treated as untrusted.
/// Methods throw `Error` with the file's name, and are thread-safe.
class Layer {
 public:
  Layer(Disk& disk, Disk::Path path, const wire::Generation::Layer& expected);

  const Disk::Path& path() const { return path_; }
  std::uint64_t size() const { return stream_.end(); }
  const wire::Contents::Table& table(const std::string& name) const;

  /// Verifies and returns an array, which is valid while the layer exists.
  template <class T>
  std::span<const T> array(std::uint64_t position, std::uint64_t count) const {
    check(stream_.verify(position, count, sizeof(T), alignof(T)));
    return {reinterpret_cast<const T*>(stream_.bytes_.data() + position), count};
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

  /// The index of `key` among the block's keys. An index of `block.rows` or more means erased.
  std::optional<std::uint32_t> find(const Block& block, Key key, std::uint64_t hash) const;

  /// Prefetches for `find`. `prefetch_key` reads the memory that `prefetch_probe` prefetches.
  void prefetch_probe(const Block& block, std::uint64_t hash) const;
  void prefetch_key(const Block& block, std::uint64_t hash) const;
  void prefetch(std::uint64_t position, std::size_t bytes = 1) const {
    const std::uint64_t end = std::min(position + std::min(bytes, 8 * cache_line_bytes), size());
    for (; position < end; position += cache_line_bytes) {
      __builtin_prefetch(stream_.bytes_.data() + position);
      asm volatile("");  // Or the compiler drops a loop that does nothing.
    }
  }

  /// Hints that the layer will be read sequentially.
  void expect_one_pass() const;
  void verify() const { check(stream_.verify()); }

 private:
  void check(const Status& status) const {
    if (!status.ok()) throw_about_file(status);
  }
  [[noreturn]] void throw_about_file(const Status& status) const;
  std::uint32_t entry_at(const Block& block, std::uint64_t probe) const;

  Disk::Path path_;
  ReadStream stream_;
  std::map<std::string, wire::Contents::Table> tables_;
};

/// Maps a file of a checkpoint. Throws `Error` with its name.
ReadStream open_stream(Disk& disk, const Disk::Path& file);

/// Returns false if the bytes do not parse as `message`.
bool parse_stored(std::span<const char> bytes, google::protobuf::MessageLite& message);

/// Prefixes a failure with the file's name, as in `"a/b" is damaged: it is truncated`.
Status about_file(const Disk::Path& file, const Status& status);

}  // namespace shardwire
