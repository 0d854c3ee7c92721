#include "actors/requests/batch_plan.hpp"

#include <shardwire/resource.hpp>

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "actors/runtime/waiting.hpp"
#include "storage/schema/partitioner.hpp"

namespace shardwire {
namespace {

using Repeat = BatchPlan::Repeat;

constexpr Key golden_ratio = 0x9e3779b97f4a7c15U;

/// Cheaper than the routing's hash, and enough for a table that lives for one call.
std::uint64_t quick_hash(Key key) {
  const __uint128_t product = __uint128_t{key} * golden_ratio;
  return (static_cast<Key>(product >> 64U) ^ static_cast<Key>(product)) * golden_ratio;
}

/// Returns the distinct keys in order of first appearance. `Entry` must be wide enough for an
/// index.
template <class Entry>
View<Key> find_unique(std::span<const std::span<const Key>> lists, std::size_t entries_per_key,
                      std::span<std::uint32_t> unique_indices) {
  const std::size_t size = std::bit_ceil((unique_indices.size() + 1) * entries_per_key);
  const int shift = std::countl_zero(size - 1);
  const View<Entry> memory = allocate<Entry>(size);
  fill_interruptibly(memory.span(), std::numeric_limits<Entry>::max());
  const View<Key> found = allocate<Key>(unique_indices.size());
  std::uint32_t* next = unique_indices.data();
  std::uint32_t count = 0;
  for (const std::span<const Key> keys : lists) {
    in_interruptible_ranges(keys.size(), sizeof(Key), [&](std::size_t first, std::size_t end) {
      Entry* const seen = memory.data();
      Key* const unique = found.data();
      std::uint32_t so_far = count;
      std::uint32_t* index = next;
      for (const Key key : keys.subspan(first, end - first)) {
        // Branch-free, as in `find_repeats`: a vacant entry leads to this copy of the key.
        unique[so_far] = key;
        std::size_t at = quick_hash(key) >> shift;
        std::uint32_t candidate = std::min<std::uint32_t>(seen[at], so_far);
        while (unique[candidate] != key) [[unlikely]] {
          at = (at + 1) & (size - 1);
          candidate = std::min<std::uint32_t>(seen[at], so_far);
        }
        seen[at] = static_cast<Entry>(candidate);
        *index++ = candidate;
        so_far += candidate == so_far ? 1 : 0;
      }
      count = so_far;
      next = index;
    });
  }
  return found.slice(0, count);
}

/// Finds the slots whose key appeared earlier. Each `unique_index` holds the key's first slot until
/// `plan_batch` translates it. `Entry` must be wide enough for a slot.
template <class Entry>
View<Repeat> find_repeats(std::span<const Key> keys, std::size_t entries_per_key) {
  const std::size_t size = std::bit_ceil(keys.size() * entries_per_key);
  const int shift = std::countl_zero(size - 1);
  constexpr Entry vacant = std::numeric_limits<Entry>::max();
  const View<Entry> memory = allocate<Entry>(size);
  const std::span<Entry> seen = memory.span();
  fill_interruptibly(seen, vacant);

  const View<Repeat> repeats = allocate<Repeat>(keys.size());
  Repeat* next = repeats.data();
  for_each_interruptibly(keys.size(), sizeof(Key), [&](std::size_t index) {
    const auto slot = static_cast<std::uint32_t>(index);
    const Key key = keys[slot];
    std::size_t at = quick_hash(key) >> shift;
    // Branch-free, because the CPU cannot predict whether a key is new.
    const auto first_slot = [&] { return std::min<std::uint32_t>(seen[at], slot); };
    while (keys[first_slot()] != key) at = (at + 1) & (size - 1);
    const std::uint32_t first = first_slot();
    seen[at] = static_cast<Entry>(first);
    *next = {slot, first};
    next += first != slot ? 1 : 0;
  });
  return repeats.slice(0, next - repeats.data());
}

// Collisions cost mispredicted branches, so the table is sparse while it can stay in the cache.
View<Repeat> find_repeats(std::span<const Key> keys) {
  if (keys.size() < 2) return {};
  if (keys.size() < std::numeric_limits<std::uint16_t>::max()) {
    return find_repeats<std::uint16_t>(keys, 8);
  }
  return find_repeats<std::uint32_t>(keys, 2);
}

}  // namespace

BatchPlan plan_verbatim(std::span<const Key> keys, Shards directory) {
  View<Key> copy = allocate<Key>(keys.size());
  in_interruptible_ranges(keys.size(), sizeof(Key), [&](std::size_t first, std::size_t end) {
    std::copy(keys.data() + first, keys.data() + end, copy.data() + first);
  });
  return {std::move(directory), std::move(copy), {keys.size()}, {}, {}};
}

BatchPlan plan_unique(std::span<const std::span<const Key>> lists, const Routing& routing,
                      Shards directory, std::span<std::uint32_t> unique_indices) {
  const ShardMap& map = directory->map;
  const std::uint32_t shards = map.shards();
  View<Key> unique =
      unique_indices.size() < std::numeric_limits<std::uint16_t>::max()
          ? find_unique<std::uint16_t>(lists, unique_indices.size() < 8192 ? 8 : 2, unique_indices)
          : find_unique<std::uint32_t>(lists, 2, unique_indices);
  const std::span<const Key> keys = unique.span();
  if (shards == 1) return {std::move(directory), std::move(unique), {keys.size()}, {}, {}};

  // Counting sort by shard.
  BatchPlan plan{std::move(directory),
                 allocate<Key>(keys.size()),
                 RecycledVector<std::size_t>(shards),
                 {},
                 {}};
  const View<std::uint32_t> memory = allocate<std::uint32_t>(keys.size());
  const std::span<std::uint32_t> targets = memory.span();  // Each key's shard, then its new index.
  const Partitioner partitioner(routing, map.partitions());
  auto& next = plan.shard_ends;
  for_each_interruptibly(keys.size(), sizeof(Key), [&](std::size_t i) {
    ++next[targets[i] = map.shard_of(partitioner, keys[i])];
  });
  std::exclusive_scan(next.begin(), next.end(), next.begin(), std::size_t{0});
  for_each_interruptibly(keys.size(), sizeof(Key), [&, sorted = plan.keys.data()](std::size_t i) {
    sorted[targets[i] = static_cast<std::uint32_t>(next[targets[i]]++)] = keys[i];
  });
  for_each_interruptibly(unique_indices.size(), sizeof(Key),
                         [&](std::size_t i) { unique_indices[i] = targets[unique_indices[i]]; });
  return plan;
}

BatchPlan plan_batch(std::span<const Key> keys, const Routing& routing, Shards directory) {
  const ShardMap& map = directory->map;
  const std::uint32_t shards = map.shards();
  View<Repeat> repeats = find_repeats(keys);
  if (shards == 1 && repeats.empty()) return plan_verbatim(keys, std::move(directory));
  BatchPlan plan;
  plan.shards = std::move(directory);
  const std::size_t unique_keys = keys.size() - repeats.size();
  plan.repeats = std::move(repeats);

  // Counting sort by shard. Repeats are sorted into an extra shard, which is then dropped.
  const View<std::uint32_t> memory = allocate<std::uint32_t>(keys.size());
  const std::span<std::uint32_t> targets = memory.span();  // By slot: shard, then unique index.
  const Partitioner partitioner(routing, map.partitions());
  const auto for_each_slot = [&](const auto& work) {
    for_each_interruptibly(keys.size(), sizeof(Key), work);
  };
  const auto for_each_repeat = [all = plan.repeats.span()](const auto& work) {
    for_each_interruptibly(all.size(), sizeof(Repeat), [&](std::size_t i) { work(all[i]); });
  };
  for_each_slot([&](std::size_t slot) {
    targets[slot] = shards == 1 ? 0 : map.shard_of(partitioner, keys[slot]);
  });
  for_each_repeat([&](const Repeat& repeat) { targets[repeat.slot] = shards; });
  auto& next = plan.shard_ends;
  const View<Key> all_keys = allocate<Key>(keys.size());
  const View<std::uint32_t> all_slots = allocate<std::uint32_t>(keys.size());
  const std::span<Key> sorted = all_keys.span();
  const std::span<std::uint32_t> slots = all_slots.span();
  const auto put_at = [&](std::size_t slot, std::size_t unique_index) {
    sorted[unique_index] = keys[slot];
    slots[unique_index] = static_cast<std::uint32_t>(slot);
    targets[slot] = static_cast<std::uint32_t>(unique_index);
  };
  if (shards == 1) {  // One counter will do, and it stays in a register.
    next = {0};
    in_interruptible_ranges(keys.size(), sizeof(Key), [&](std::size_t first, std::size_t end) {
      std::size_t count = next[0];
      for (std::size_t slot = first; slot < end; ++slot)
        put_at(slot, std::exchange(count, count + 1 - targets[slot]));
      next[0] = count;
    });
  } else {
    next.resize(shards + 1);
    for_each_slot([&](std::size_t slot) { ++next[targets[slot]]; });
    std::exclusive_scan(next.begin(), next.end(), next.begin(), std::size_t{0});
    for_each_slot([&](std::size_t slot) { put_at(slot, next[targets[slot]]++); });
    next.pop_back();
  }
  plan.keys = all_keys.slice(0, unique_keys);
  plan.slots = all_slots.slice(0, unique_keys);
  for_each_repeat([&](Repeat& repeat) { repeat.unique_index = targets[repeat.unique_index]; });
  return plan;
}

}  // namespace shardwire
