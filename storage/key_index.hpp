#pragma once

#include <array>
#include <span>
#include <vector>

#include "storage/arena.hpp"
#include "storage/partitioner.hpp"
#include "storage/resource.hpp"
#include "storage/row_store.hpp"

namespace shardwire {

/// Maps keys to rows, with one extendible hash table for each partition.
///
/// A partition's directory points to 4 KiB pages, and a full page splits in two. So growth never
/// moves more than one page of keys, however they are routed, and frees nothing. A page is 64
/// buckets of one cache line each. A key that finds its bucket full goes on to the next.
class KeyIndex {
 public:
  explicit KeyIndex(const Partitioner& partitioner);

  /// Sets `rows[i]` to the row of `keys[i]`, or to 0. Returns how many were not found.
  std::size_t find(std::span<const Key> keys, std::span<RowId> rows) const;
  RowId find(Key key) const;

  /// The key must be absent. Throws std::bad_alloc, and then holds the same keys as before.
  void insert(Key key, RowId row);

  /// Returns the row that the key had, or 0.
  RowId erase(Key key);

 private:
  static constexpr std::size_t bucket_keys = 5;
  static constexpr std::size_t page_buckets = 64;

  struct alignas(cache_line_bytes) Bucket {
    std::array<Key, bucket_keys> keys;
    std::array<RowId, bucket_keys> rows;  // 0 past `size`.
    std::uint8_t size;
    std::uint8_t passed;  // How many keys found this bucket full and lie further on.
    // These two describe the page, and count only in its first bucket.
    std::uint8_t page_size;
    std::uint8_t page_depth;  // How many directory bits its keys have in common.

    RowId match(Key key) const;
  };
  using Page = std::array<Bucket, page_buckets>;
  using Directory = std::vector<Page*>;

  static Page* empty_page();
  static RowId search(const Page& page, Key key, std::uint64_t hash);
  static void place(Page& page, Key key, std::uint64_t hash, RowId row);

  Page* page_of(Key key, std::uint64_t hash) const;
  Page* new_page();
  void split(Directory& directory, std::uint64_t hash);

  Partitioner partitioner_;
  std::vector<Directory> directories_;
  Arena arena_;
};

}  // namespace shardwire
