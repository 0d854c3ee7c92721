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

  /// An entry of the block's index: 0, or 1 + the number of one of its keys.
  std::uint32_t entry_at(const Block& block, std::uint64_t probe) const {
    const auto entry = value<std::uint32_t>(block.index_at + (probe * sizeof(std::uint32_t)));
    if (entry > block.keys()) throw_about_file({Code::damaged, "an index points past its keys"});
    return entry;
  }

 private:
  std::map<std::string, wire::Contents::Table> tables_;
};

}  // namespace shardwire
