#include "storage/key_index.hpp"

#include <algorithm>
#include <new>

namespace shardwire {
namespace {

// Three quarters of a page's 320 places. Less would break the promise of 40 bytes a row just
// after pages split. More would push many keys out of their own bucket.
constexpr std::uint8_t max_page_size = 240;

// A hash's low 6 bits pick the bucket, and the 26 above them the page.
constexpr unsigned bucket_bits = 6;
constexpr unsigned max_depth = 26;

constexpr std::size_t block_keys = 1024;
constexpr std::size_t prefetch_distance = 24;

std::size_t entry_of(std::uint64_t hash, std::size_t entries) {
  return (hash >> bucket_bits) & (entries - 1);
}

}  // namespace

KeyIndex::KeyIndex(const Partitioner& partitioner)
    : partitioner_(partitioner), directories_(partitioner.partitions(), Directory{empty_page()}) {}

// Shared by all partitions that never held a key, so that a lookup needs no special case.
KeyIndex::Page* KeyIndex::empty_page() {
  static Page page{};
  return &page;
}

// Without branches, because a wrong guess would cancel the loads that are under way.
inline RowId KeyIndex::Bucket::match(Key key) const {
  RowId row = 0;
  for (std::size_t i = 0; i < bucket_keys; ++i)
    row |= rows[i] & -static_cast<RowId>(keys[i] == key);
  return row;
}

inline KeyIndex::Page* KeyIndex::page_of(Key key, std::uint64_t hash) const {
  const Directory& directory = directories_[partitioner_.partition_of(key, hash)];
  return directory[entry_of(hash, directory.size())];
}

RowId KeyIndex::search(const Page& page, Key key, std::uint64_t hash) {
  for (std::size_t step = 0; step < page_buckets; ++step) {
    const Bucket& bucket = page[(hash + step) % page_buckets];
    if (const RowId row = bucket.match(key); row != 0 || bucket.passed == 0) return row;
  }
  return 0;
}

RowId KeyIndex::find(Key key) const {
  const std::uint64_t hash = hash_key(key);
  return search(*page_of(key, hash), key, hash);
}

// Nearly every bucket is a cache miss. So addresses are worked out first, buckets are fetched well
// ahead of use, and the few keys that lie beyond their own bucket wait for a pass of their own.
std::size_t KeyIndex::find(std::span<const Key> keys, std::span<RowId> rows) const {
  std::array<const Bucket*, block_keys + prefetch_distance> homes;
  std::array<std::uint32_t, block_keys> strays;
  std::size_t missing = 0;
  for (std::size_t first = 0; first < keys.size(); first += block_keys) {
    const std::size_t count = std::min(block_keys, keys.size() - first);
    const Key* block = &keys[first];
    RowId* found = &rows[first];
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t hash = hash_key(block[i]);
      homes[i] = &(*page_of(block[i], hash))[hash % page_buckets];
      if (i < prefetch_distance) __builtin_prefetch(homes[i]);
    }
    std::fill_n(&homes[count], prefetch_distance, homes[count - 1]);

    std::size_t stray_count = 0;
    for (std::size_t i = 0; i < count; ++i) {
      __builtin_prefetch(homes[i + prefetch_distance]);
      found[i] = homes[i]->match(block[i]);
      strays[stray_count] = static_cast<std::uint32_t>(i);
      stray_count += found[i] == 0 ? 1 : 0;
    }
    for (const std::uint32_t i : std::span(strays).first(stray_count)) {
      if (homes[i]->passed != 0) __builtin_prefetch(homes[i] + 1);
    }
    for (const std::uint32_t i : std::span(strays).first(stray_count)) {
      found[i] = find(block[i]);
      missing += found[i] == 0 ? 1 : 0;
    }
  }
  return missing;
}

void KeyIndex::place(Page& page, Key key, std::uint64_t hash, RowId row) {
  while (page[hash % page_buckets].size == bucket_keys) ++page[hash++ % page_buckets].passed;
  Bucket& bucket = page[hash % page_buckets];
  bucket.keys[bucket.size] = key;
  bucket.rows[bucket.size++] = row;
  ++page.front().page_size;
}

void KeyIndex::insert(Key key, RowId row) {
  const std::uint64_t hash = hash_key(key);
  Directory& directory = directories_[partitioner_.partition_of(key, hash)];
  if (directory.front() == empty_page()) directory.front() = new_page();
  while (page_of(key, hash)->front().page_size == max_page_size) split(directory, hash);
  place(*page_of(key, hash), key, hash, row);
}

RowId KeyIndex::erase(Key key) {
  std::uint64_t hash = hash_key(key);
  Page& page = *page_of(key, hash);
  const RowId row = search(page, key, hash);
  if (row == 0) return 0;
  while (page[hash % page_buckets].match(key) == 0) --page[hash++ % page_buckets].passed;
  Bucket& bucket = page[hash % page_buckets];
  const auto at = std::ranges::find(bucket.rows, row) - bucket.rows.begin();
  --bucket.size;
  bucket.keys[at] = bucket.keys[bucket.size];
  bucket.rows[at] = bucket.rows[bucket.size];
  bucket.rows[bucket.size] = 0;
  --page.front().page_size;
  return row;
}

KeyIndex::Page* KeyIndex::new_page() { return new (arena_.take(sizeof(Page))) Page{}; }

void KeyIndex::split(Directory& directory, std::uint64_t hash) {
  Page& low = *directory[entry_of(hash, directory.size())];
  const unsigned depth = low.front().page_depth;
  if (depth == max_depth) throw std::bad_alloc();
  const std::size_t bit = std::size_t{1} << depth;
  if (bit == directory.size()) {
    directory.resize(2 * bit);
    std::copy_n(directory.data(), bit, directory.data() + bit);
  }
  Page& high = *new_page();
  for (std::size_t entry = entry_of(hash, bit) + bit; entry < directory.size(); entry += 2 * bit) {
    directory[entry] = &high;
  }

  const Page old = std::exchange(low, Page{});
  low.front().page_depth = high.front().page_depth = static_cast<std::uint8_t>(depth + 1);
  for (const Bucket& bucket : old) {
    for (std::size_t i = 0; i < bucket.size; ++i) {
      const std::uint64_t its_hash = hash_key(bucket.keys[i]);
      place(entry_of(its_hash, 2 * bit) < bit ? low : high, bucket.keys[i], its_hash,
            bucket.rows[i]);
    }
  }
}

}  // namespace shardwire
