#pragma once

#include <atomic>
#include <mutex>

#include "storage/checkpoint/block_finder.hpp"
#include "storage/checkpoint/generation.hpp"
#include "storage/table/row_reader.hpp"

namespace shardwire {

/// One table of a generation, read in place. The newest layer that holds or erases a key decides
/// its row. Methods throw `Error`, and are thread-safe.
class LayeredTable final : public RowReader {
 public:
  /// All the generation's layers must be open.
  LayeredTable(std::shared_ptr<const Generation> generation, int number);

  const TableDefinition& definition() const { return generation_->definitions()[number_]; }
  std::uint64_t count() const { return generation_->entry().tables(number_).rows(); }
  const wire::RowCounts& counts() const { return generation_->entry().tables(number_).counts(); }
  bool lacks_optimizer_state() const {
    return generation_->entry().tables(number_).lacks_optimizer_state();
  }

  /// One layer's part of the table.
  struct Part {
    const Layer* layer;
    const wire::Contents::Table* entry;
    mutable std::optional<BlockFinder> finder{};  ///< From the first lookup on, if it has blocks.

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
    const Layer* layer;    // Null if no layer holds or erases the key.
    std::uint64_t row_at;  // `erased` if that layer erases it.
  };
  static constexpr std::uint64_t erased = UINT64_MAX;

  struct Search {
    Key key;
    std::uint64_t hash;
    const Part* oldest;
    const Part* part;  // The one being searched. At first, one past the newest.
    const Block* block;
    std::uint64_t probe;
    std::uint64_t probes_left;
    std::uint32_t entry;   // At `probe`.
    std::uint32_t number;  // Of the key.
  };

  std::shared_lock<RowLock> locate(std::span<const Key> keys,
                                   std::span<std::byte*> rows) const override;
  const std::byte* zero_row() const override { return zero_row_.data(); }

  void prepare_finders() const;
  /// Looks each key up in `parts_of(key, hash)`, newest first. Takes up to `max_group_keys`.
  void find(std::span<const Key> keys, const auto& parts_of, std::span<Entry> entries) const;
  /// Starts on the next older part that has blocks. Returns false if there is none.
  bool search_older_part(Search& search) const;

  std::shared_ptr<const Generation> generation_;
  int number_;
  RowLayout layout_;
  Partitioner partitioner_;
  std::vector<std::vector<Part>> parts_;
  std::vector<std::byte> zero_row_;
  mutable std::mutex finders_mutex_;
  mutable std::atomic<bool> has_finders_ = false;
};

}  // namespace shardwire
