#pragma once

#include <shardwire/byte_stream.hpp>
#include <shardwire/checkpoint.pb.h>

#include "storage/checkpoint/block.hpp"
#include "storage/checkpoint/disk.hpp"
#include "storage/memory/borrowed.hpp"

namespace shardwire {

/// A mapped file of rows: what one shard wrote in one save. Nothing in it is trusted. Methods throw
/// `Error` with the file's name, and any thread may call them.
class Layer {
 public:
  Layer(Disk& disk, Disk::Path path, const wire::Generation::Layer& expected);

  const Disk::Path& path() const { return path_; }
  std::uint64_t size() const { return stream_.end(); }
  const wire::Contents::Table& table(const std::string& name) const;

  /// Verified, and valid while the layer lives.
  template <class T>
  std::span<const T> array(std::uint64_t position, std::uint64_t count) const {
    check(stream_.verify(position, count, sizeof(T), alignof(T)));
    return {reinterpret_cast<const T*>(stream_.bytes_.data() + position), count};
  }

  /// Such an array, as a view that keeps the mapping.
  template <class T>
  View<const T> view(std::span<const T> array) const {
    const auto bytes = std::as_bytes(array);
    return stream_.bytes_.slice(bytes.data() - stream_.bytes_.data(), bytes.size())
        .template as<const T>();
  }

  /// The bytes, if they exist and have not been used, and so are likely not in memory. Else none.
  std::span<const std::byte> if_unverified(std::uint64_t position, std::size_t size) const;

  /// The number of `key` among the block's. From `block.rows` on, it was erased.
  std::optional<std::uint32_t> find(const Block& block, Key key, std::uint64_t hash) const;

  /// Hints that hide the waits of `find` for memory. The second waits for the first.
  void prefetch_probe(const Block& block, std::uint64_t hash) const;
  void prefetch_key(const Block& block, std::uint64_t hash) const;
  void prefetch(std::uint64_t position, std::size_t bytes = 1) const {
    const std::uint64_t end = std::min(position + std::min(bytes, 8 * cache_line_bytes), size());
    for (; position < end; position += cache_line_bytes) {
      __builtin_prefetch(stream_.bytes_.data() + position);
      asm volatile("");  // Or the compiler drops a loop that does nothing.
    }
  }

  /// That it will be read from end to end.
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

/// False if the bytes are no such message.
bool parse_stored(std::span<const char> bytes, google::protobuf::MessageLite& message);

/// Such as `"a/b" is damaged: it is cut short`.
Status about_file(const Disk::Path& file, const Status& status);

}  // namespace shardwire
