#pragma once

#include <array>
#include <span>
#include <vector>

#include "storage/memory/borrowed.hpp"
#include "storage/memory/buddy_allocator.hpp"
#include "storage/schema/partitioner.hpp"
#include "storage/table/row_store.hpp"

namespace shardwire {

/// The scan positions from `first` to just before `next`.
struct PositionRange {
  ScanPosition first;
  ScanPosition next;
};

/// The keys with scan positions in [first, next), all of one partition, and their rows.
struct ScanRange {
  ScanPosition first = 0;
  ScanPosition next = 0;
  std::vector<Key> keys{};
  std::vector<RowId> rows{};
};

/// Maps keys to rows, with one extendible hash table for each partition.
///
/// A partition's directory points to segments, which are arrays of cache-line buckets with linear
/// probing. A full segment doubles, up to 512 KiB, and from then on splits in two. So growth never
/// moves more than 32,768 keys at once, however they are routed, and the directories are small
/// enough to stay in the cache.
class KeyIndex {
 public:
  explicit KeyIndex(const Partitioner& partitioner, std::shared_ptr<MemoryLimit> limit = nullptr);

  /// Sets `rows[i]` to the row of `keys[i]`, or to 0. Returns how many were not found.
  std::size_t find(std::span<const Key> keys, std::span<RowId> rows) const;
  RowId find(Key key) const;
  /// Starts to fetch the key's bucket.
  void prefetch(Key key) const;

  /// The key must be absent. Throws as `Arena` does, and then holds the same keys as before.
  void insert(Key key, RowId row);
  /// Faster than single inserts, but after an exception some of the keys may have been inserted.
  /// For a checkpoint's keys, which are not trusted: throws `damaged` for one that is not absent.
  void insert(std::span<const Key> keys, std::span<const RowId> rows);

  /// These two return the row that the key had, or 0. `exchange` throws as `insert` does.
  RowId exchange(Key key, RowId row);
  RowId erase(Key key);

  /// How many keys a partition has.
  std::size_t size_of(std::uint32_t partition) const;

  /// As the `keys` of `range_from`, this reaches the end of a segment.
  static constexpr std::size_t whole_segment = UINT16_MAX;
  /// About `keys` keys, and at most 1.5 times as many. `first` must be below `partitioner().end()`.
  ScanRange range_from(ScanPosition first, std::size_t keys) const;

  /// Presizes a partition for `keys` keys, unless it has buckets already. Throws std::bad_alloc.
  void expect(std::uint32_t partition, std::size_t keys);

  const Partitioner& partitioner() const { return partitioner_; }

 private:
  static constexpr std::size_t bucket_keys = 5;

  struct alignas(cache_line_bytes) Bucket {
    std::array<Key, bucket_keys> keys;
    std::array<RowId, bucket_keys> rows;  // 0 in a vacant slot.
    std::uint16_t overflow_count;         // Keys that probed past this bucket because it was full.
    std::uint16_t segment_size;  // The segment's key count. Valid only in its first bucket.

    RowId match(Key key) const;
  };

  struct Segment {
    Bucket* buckets;
    std::uint32_t mask;   // One less than the number of buckets.
    std::uint16_t depth;  // How many directory bits its keys have in common.
    std::uint16_t limit;  // How many keys it may hold.

    Bucket& at(std::uint64_t hash) const { return buckets[hash & mask]; }
    std::size_t bytes() const { return (mask + 1) * sizeof(Bucket); }
    /// A split may put all keys into one half, whose own limit may be lower.
    bool is_full() const { return buckets->segment_size >= limit; }
    RowId search(Key key, std::uint64_t hash) const;
    void insert(Key key, std::uint64_t hash, RowId row) const;
  };

  /// A slice of `entries_`, whose length is a power of two.
  struct Directory {
    std::uint32_t first;
    std::uint32_t mask;

    std::size_t entry_for(std::uint64_t hash) const;
  };

  static Bucket* no_buckets();
  const Segment& segment_of(Key key, std::uint64_t hash) const;
  void insert(Key key, std::uint64_t hash, RowId row);
  Segment new_segment(std::size_t buckets, unsigned depth);
  void double_directory(Directory& directory);
  void grow(Key key, std::uint64_t hash);

  Partitioner partitioner_;
  std::vector<Directory> directories_;
  std::vector<Segment> entries_;
  BuddyAllocator memory_;
  std::uint64_t segments_made_ = 0;
};

}  // namespace shardwire
