#pragma once

#include "storage/checkpoint/block.hpp"
#include "storage/checkpoint/checkpoint_file.hpp"
#include "storage/schema/row_layout.hpp"

namespace shardwire {

/// A file of rows: what one shard wrote in one save.
class Layer : public CheckpointFile {
 public:
  Layer(Disk& disk, Disk::Path path, const wire::Generation::Layer& expected, ReadAhead read_ahead);

  const wire::Contents::Table& table(const std::string& name) const;

  /// Like `array`, for the values of `rows` rows or of their optimizer state.
  std::span<const std::byte> values(std::uint64_t position, RowFormat format,
                                    std::uint64_t rows) const {
    return format.is_narrow() ? std::as_bytes(array<std::uint16_t>(position, rows * format.width))
                              : std::as_bytes(array<float>(position, rows * format.width));
  }

  /// The index of `key` among the block's keys. An index of `block.rows` or more means erased.
  std::optional<std::uint32_t> find(const Block& block, Key key, std::uint64_t hash) const;

  /// Prefetches for `find`. `prefetch_key` reads the memory that `prefetch_probe` prefetches.
  void prefetch_probe(const Block& block, std::uint64_t hash) const;
  void prefetch_key(const Block& block, std::uint64_t hash) const;

 private:
  std::uint32_t entry_at(const Block& block, std::uint64_t probe) const;

  std::map<std::string, wire::Contents::Table> tables_;
};

}  // namespace shardwire
