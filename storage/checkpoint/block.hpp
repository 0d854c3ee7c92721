// The unit in which rows are stored. All of this is part of the stored format.
#pragma once

#include "storage/schema/partitioner.hpp"

namespace shardwire {

/// A stream has a checksum for each page of this size.
inline constexpr std::uint64_t checksum_page_bytes = 4096;

/// Describes a snapshot of the rows and erased keys in one scan range, which starts at `position`
/// and lies within one partition. The `_at` fields are positions of arrays in the layer.
struct Block {
  ScanPosition position;
  std::uint32_t rows;
  std::uint32_t erased;
  std::uint64_t keys_at;   ///< The rows' keys, followed by the erased keys.
  std::uint64_t index_at;  ///< An open-addressing hash table of 1 + a key's index. 0 is empty.
  std::uint64_t rows_at;
  std::uint64_t states_at;

  std::uint32_t partition() const { return static_cast<std::uint32_t>(position >> position_bits); }
  std::uint64_t keys() const { return std::uint64_t{rows} + erased; }
  std::uint64_t index_size() const { return (keys() + (keys() / 2)) | 1U; }

  std::uint64_t first_probe(std::uint64_t hash) const { return hash % index_size(); }
  std::uint64_t probe_after(std::uint64_t probe) const {
    return probe + 1 == index_size() ? 0 : probe + 1;
  }
};

/// Describes `count` slots of one partition's admission sketch, from the slot `first` on.
struct SketchBlock {
  std::uint32_t partition;
  std::uint32_t count;
  std::uint64_t first;
  std::uint64_t slots_at;
};

}  // namespace shardwire
