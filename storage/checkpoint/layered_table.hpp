#pragma once

#include "storage/checkpoint/generation.hpp"

namespace shardwire {

/// One table of a generation, read in place. The newest layer that holds or erases a key decides
/// its row. Methods throw `Error`, and are thread-safe.
class LayeredTable {
 public:
  /// All the generation's layers must be open.
  LayeredTable(std::shared_ptr<const Generation> generation, int number);

  const TableDefinition& definition() const { return generation_->definitions()[number_]; }
  std::uint64_t count() const { return generation_->entry().tables(number_).rows(); }
  const wire::RowCounts& counts() const { return generation_->entry().tables(number_).counts(); }
  bool lacks_optimizer_state() const {
    return generation_->entry().tables(number_).lacks_optimizer_state();
  }

  void pull(std::span<const Key> keys, std::span<float> rows, std::span<std::uint8_t> found) const;
  /// The bags must be valid.
  void pull_bags(const Bags& bags, std::span<float> vectors) const;

  /// One layer's part of the table.
  struct Part {
    const Layer* layer;
    const wire::Contents::Table* entry;

    std::span<const Block> blocks() const {
      return layer->array<Block>(entry->blocks_at(), entry->blocks());
    }
  };
  /// By shard, and then the oldest first.
  const std::vector<std::vector<Part>>& parts() const { return parts_; }

  /// The rows of a block of `parts.front()` that no later part replaces or erases.
  RowBatch rows_of(std::span<const Part> parts, const Block& block, bool with_state) const;

 private:
  struct Entry {
    const Layer* layer = nullptr;  // Null if no layer holds or erases the key.
    bool has_row = false;
    std::uint64_t row_at = 0;
  };

  struct Search {
    std::size_t number;
    Key key;
    std::uint64_t hash;
    const Block* block = nullptr;
  };

  /// Looks up each search's key, newest part first, and sets `entries[search.number]` on a match.
  void find(std::span<const Part> parts, std::span<Search> searches,
            std::span<Entry> entries) const;
  void find_group(std::span<const Part> parts, std::span<Search> searches,
                  std::span<Entry> entries) const;

  std::shared_ptr<const Generation> generation_;
  int number_;
  RowLayout layout_;
  Partitioner partitioner_;
  std::vector<std::vector<Part>> parts_;
};

}  // namespace shardwire
