#include "storage/table/key_index.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>

#include "proto/failure.hpp"
#include "storage/memory/borrowed.hpp"

namespace shardwire {
namespace {

constexpr std::size_t max_buckets = BuddyAllocator::max_block_bytes / cache_line_bytes;

// A hash's low 13 bits pick the bucket, and the 19 above them the segment.
constexpr unsigned bucket_bits = std::countr_zero(max_buckets);
constexpr unsigned max_depth = 32 - bucket_bits;
static_assert(bucket_bits == position_shift);  // So a segment covers one scan range.

constexpr std::size_t least_fill = 700;  // The lowest load, per mille, at which a segment grows.
constexpr std::size_t block_keys = 1024;
constexpr std::size_t prefetch_distance = 48;

}  // namespace

KeyIndex::KeyIndex(const Partitioner& partitioner, std::shared_ptr<MemoryLimit> limit)
    : partitioner_(partitioner),
      entries_(partitioner.partitions(), Segment{no_buckets(), 0, 0, 0}),
      memory_(std::move(limit)) {
  directories_.reserve(entries_.size());
  for (std::uint32_t i = 0; i < entries_.size(); ++i) directories_.push_back({i, 0});
}

// Shared by all partitions that never held a key, so that a lookup needs no special case.
KeyIndex::Bucket* KeyIndex::no_buckets() {
  static Bucket empty{};
  return &empty;
}

// Branch-free, because a misprediction would cancel the loads that are in flight. Four slots are
// compared at once. A vacant slot may have a stale copy of the key, but its row is 0.
inline RowId KeyIndex::Bucket::match(Key key) const {
  static_assert(bucket_keys == 5);
  using Words [[gnu::vector_size(16)]] = std::uint32_t;
  const auto load = [](const void* from) {
    Words words;
    std::memcpy(&words, from, sizeof words);
    return words;
  };
  const auto wanted = std::bit_cast<Words>(std::array{key, key});
  const Words front = load(keys.data()) ^ wanted;
  const Words back = load(&keys[2]) ^ wanted;
  const Words differences = __builtin_shufflevector(front, back, 0, 2, 4, 6) |
                            __builtin_shufflevector(front, back, 1, 3, 5, 7);
  Words found = load(rows.data()) & (differences == 0);
  found |= __builtin_shufflevector(found, found, 2, 3, 0, 1);
  found |= __builtin_shufflevector(found, found, 1, 0, 3, 2);
  return found[0] | (rows.back() & -static_cast<RowId>(keys.back() == key));
}

RowId KeyIndex::Segment::search(Key key, std::uint64_t hash) const {
  for (std::size_t step = 0; step <= mask; ++step) {
    const Bucket& bucket = at(hash + step);
    if (const RowId row = bucket.match(key); row != 0 || bucket.overflow_count == 0) return row;
  }
  return 0;
}

// A bucket's used slots always come before its vacant slots.
void KeyIndex::Segment::insert(Key key, std::uint64_t hash, RowId row) const {
  while (at(hash).rows.back() != 0) ++at(hash++).overflow_count;
  Bucket& bucket = at(hash);
  std::size_t used = 0;
  for (std::size_t i = 0; i < bucket_keys - 1; ++i) used += bucket.rows[i] != 0 ? 1 : 0;
  bucket.keys[used] = key;
  bucket.rows[used] = row;
  ++buckets->segment_size;
}

inline std::size_t KeyIndex::Directory::entry_for(std::uint64_t hash) const {
  return first + ((hash >> bucket_bits) & mask);
}

inline const KeyIndex::Segment& KeyIndex::segment_of(Key key, std::uint64_t hash) const {
  return entries_[directories_[partitioner_.partition_of(key, hash)].entry_for(hash)];
}

RowId KeyIndex::find(Key key) const {
  const std::uint64_t hash = hash_key(key);
  return segment_of(key, hash).search(key, hash);
}

void KeyIndex::prefetch(Key key) const {
  const std::uint64_t hash = hash_key(key);
  __builtin_prefetch(&segment_of(key, hash).at(hash));
  asm volatile("");  // Or the compiler drops a call that does nothing.
}

// Nearly every bucket access is a cache miss, so buckets are prefetched well ahead. The few keys
// that are not in their home bucket are looked up in a second pass.
std::size_t KeyIndex::find(std::span<const Key> keys, std::span<RowId> rows) const {
  // Local copies stay in registers, although the loops below store through pointers.
  const Partitioner partitioner = partitioner_;
  const Directory* const directories = directories_.data();
  const Segment* const entries = entries_.data();
  std::array<const Bucket*, block_keys> home_buckets;
  std::array<std::uint32_t, block_keys> misses;
  std::size_t missing = 0;
  for (std::size_t first = 0; first < keys.size(); first += block_keys) {
    const std::size_t count = std::min(block_keys, keys.size() - first);
    const Key* block = &keys[first];
    RowId* found = &rows[first];
    std::size_t miss_count = 0;
    const auto fetch = [&](std::size_t i) {
      const std::uint64_t hash = hash_key(block[i]);
      const Directory directory = directories[partitioner.partition_of(block[i], hash)];
      home_buckets[i] = &entries[directory.entry_for(hash)].at(hash);
      __builtin_prefetch(home_buckets[i]);
    };
    const auto match = [&](std::size_t i) {
      found[i] = home_buckets[i]->match(block[i]);
      misses[miss_count] = static_cast<std::uint32_t>(i);
      miss_count += found[i] == 0 ? 1 : 0;
    };
    const std::size_t lead = std::min(prefetch_distance, count);
    for (std::size_t i = 0; i < lead; ++i) fetch(i);
    for (std::size_t i = lead; i < count; ++i) {
      fetch(i);
      match(i - lead);
    }
    for (std::size_t i = count - lead; i < count; ++i) match(i);

    missing += miss_count;
    std::size_t may_be_further = 0;
    for (const std::uint32_t i : std::span(misses).first(miss_count)) {
      misses[may_be_further] = i;
      may_be_further += home_buckets[i]->overflow_count != 0 ? 1 : 0;
    }
    for (const std::uint32_t i : std::span(misses).first(may_be_further))
      __builtin_prefetch(home_buckets[i] + 1);
    for (const std::uint32_t i : std::span(misses).first(may_be_further)) {
      found[i] = find(block[i]);
      missing -= found[i] != 0 ? 1 : 0;
    }
  }
  return missing;
}

inline void KeyIndex::insert(Key key, std::uint64_t hash, RowId row) {
  const Segment* segment = &segment_of(key, hash);
  for (; segment->is_full(); segment = &segment_of(key, hash)) grow(key, hash);
  segment->insert(key, hash, row);
}

void KeyIndex::insert(Key key, RowId row) { insert(key, hash_key(key), row); }

[[gnu::flatten]] void KeyIndex::insert(std::span<const Key> keys, std::span<const RowId> rows) {
  std::array<std::uint64_t, 32> hashes{};
  for (std::size_t i = 0; i < keys.size() + hashes.size(); ++i) {
    std::uint64_t& hash = hashes[i % hashes.size()];
    if (i >= hashes.size()) {
      const Key key = keys[i - hashes.size()];
      if (segment_of(key, hash).search(key, hash) != 0)
        fail(Code::damaged, "the saved rows have the key {} twice", key);
      insert(key, hash, rows[i - hashes.size()]);
    }
    if (i >= keys.size()) continue;
    hash = hash_key(keys[i]);
    __builtin_prefetch(&segment_of(keys[i], hash).at(hash));
  }
}

RowId KeyIndex::exchange(Key key, RowId row) {
  std::uint64_t hash = hash_key(key);
  const Segment segment = segment_of(key, hash);
  const RowId old = segment.search(key, hash);
  if (old == 0) {
    insert(key, hash, row);
    return 0;
  }
  while (segment.at(hash).match(key) == 0) ++hash;
  for (RowId& slot : segment.at(hash).rows) slot = slot == old ? row : slot;
  return old;
}

RowId KeyIndex::erase(Key key) {
  std::uint64_t hash = hash_key(key);
  const Segment segment = segment_of(key, hash);
  const RowId row = segment.search(key, hash);
  if (row == 0) return 0;
  while (segment.at(hash).match(key) == 0) --segment.at(hash++).overflow_count;
  Bucket& bucket = segment.at(hash);
  std::size_t slot = 0;
  std::size_t last = 0;
  for (std::size_t i = 1; i < bucket_keys; ++i) {
    slot += bucket.rows[i] == row ? i : 0;
    last += bucket.rows[i] != 0 ? 1 : 0;
  }
  bucket.keys[slot] = bucket.keys[last];
  bucket.rows[slot] = bucket.rows[last];
  bucket.rows[last] = 0;
  --segment.buckets->segment_size;
  return row;
}

// A segment is listed under every entry that has its low `depth` bits, and counts at the first.
std::size_t KeyIndex::size_of(std::uint32_t partition) const {
  const Directory directory = directories_[partition];
  std::size_t size = 0;
  for (std::uint32_t i = 0; i <= directory.mask; ++i) {
    const Segment& segment = entries_[directory.first + i];
    if (i >> segment.depth == 0) size += segment.buckets->segment_size;
  }
  return size;
}

ScanRange KeyIndex::range_from(ScanPosition first, std::size_t keys) const {
  const Directory directory = directories_[first >> position_bits];
  const Segment& segment =
      entries_[directory.first + (reverse_position_bits(first) & directory.mask)];
  const std::size_t size = segment.buckets->segment_size;
  const ScanPosition width = ScanPosition{1} << (position_bits - segment.depth);
  const ScanPosition wanted =
      size <= keys + (keys / 2) ? width : std::max<ScanPosition>(width * keys / size, 1);
  ScanRange range{first, std::min(first + wanted, (first | (width - 1)) + 1)};
  const std::uint32_t lowest = first & ((1U << position_bits) - 1);
  const ScanPosition length = range.next - first;
  range.keys.resize(size + bucket_keys);
  range.rows.resize(size + bucket_keys);
  Key* const found_keys = range.keys.data();
  RowId* const found_rows = range.rows.data();
  std::size_t count = 0;
  for (const Bucket& bucket : std::span(segment.buckets, segment.mask + 1)) {
    std::memcpy(found_keys + count, bucket.keys.data(), sizeof bucket.keys);
    std::memcpy(found_rows + count, bucket.rows.data(), sizeof bucket.rows);
    for (const RowId row : bucket.rows) count += row != 0 ? 1 : 0;
  }
  if (length != width) count = 0;
  for (std::size_t i = 0; length != width && i < size; ++i) {
    const Key key = found_keys[count] = found_keys[i];
    found_rows[count] = found_rows[i];
    count += reverse_position_bits(hash_key(key) >> position_shift) - lowest < length ? 1 : 0;
  }
  range.keys.resize(count);
  range.rows.resize(count);
  return range;
}

void KeyIndex::expect(std::uint32_t partition, std::size_t keys) {
  Segment& segment = entries_[directories_[partition].first];
  if (segment.buckets != no_buckets() || keys == 0) return;
  const std::size_t buckets = (keys * 1000 / least_fill / bucket_keys) + 1;
  segment = new_segment(std::min(std::bit_ceil(buckets), max_buckets), 0);
}

// A segment grows at 70 to 80% load. Less would exceed the promised 40 bytes a row just after
// segments double, and more would push many keys out of their home bucket. The limit is randomised,
// or evenly filled partitions would all grow during the same few calls.
KeyIndex::Segment KeyIndex::new_segment(std::size_t buckets, unsigned depth) {
  auto* first = reinterpret_cast<Bucket*>(memory_.take(buckets * sizeof(Bucket)));
  std::uninitialized_value_construct_n(first, buckets);
  const std::size_t per_mille = least_fill + (hash_key(++segments_made_) % 100);
  return {first, static_cast<std::uint32_t>(buckets - 1), static_cast<std::uint16_t>(depth),
          static_cast<std::uint16_t>(buckets * bucket_keys * per_mille / 1000)};
}

void KeyIndex::double_directory(Directory& directory) {
  const std::size_t first = entries_.size();
  const std::size_t length = 2 * (std::size_t{directory.mask} + 1);
  entries_.resize(first + length);
  for (std::size_t i = 0; i < length; ++i) {
    entries_[first + i] = entries_[directory.first + (i & directory.mask)];
  }
  directory = {static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(length - 1)};
}

[[gnu::noinline]] void KeyIndex::grow(Key key, std::uint64_t hash) {
  Directory& directory = directories_[partitioner_.partition_of(key, hash)];
  const Segment old = segment_of(key, hash);
  const std::size_t buckets = old.mask + 1;
  const std::uint32_t bit = 1U << old.depth;  // On a split, this directory bit picks the half.
  const bool splits = buckets == max_buckets;
  if (old.depth == max_depth) throw std::bad_alloc();
  if (splits && bit > directory.mask) double_directory(directory);
  const Segment low = splits ? new_segment(buckets, old.depth + 1) : new_segment(2 * buckets, 0);
  const Segment high = splits ? new_segment(buckets, old.depth + 1) : low;

  for (std::size_t i = (hash >> bucket_bits) & (bit - 1); i <= directory.mask; i += bit) {
    entries_[directory.first + i] = (i & bit) == 0 ? low : high;
  }
  for (const Bucket& bucket : std::span(old.buckets, buckets)) {
    for (std::size_t i = 0; i < bucket_keys && bucket.rows[i] != 0; ++i) {
      const std::uint64_t moved_hash = hash_key(bucket.keys[i]);
      const Segment& half = ((moved_hash >> bucket_bits) & bit) == 0 ? low : high;
      half.insert(bucket.keys[i], moved_hash, bucket.rows[i]);
    }
  }
  if (old.buckets != no_buckets()) {
    memory_.give(reinterpret_cast<std::byte*>(old.buckets), old.bytes());
  }
}

}  // namespace shardwire
