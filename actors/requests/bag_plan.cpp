#include "actors/requests/bag_plan.hpp"

#include <shardwire/resource.hpp>

#include <algorithm>

#include "proto/failure.hpp"

namespace shardwire {

BagPlan::BagPlan(const Bags& bags, BatchPlan batch_plan)
    : batch(std::move(batch_plan)),
      pooling(bags.pooling),
      index_memory(allocate<std::uint32_t>(bags.keys.size())),
      unique_indices(index_memory.span()) {
  const auto for_each = [](std::size_t count, const auto& work) {
    for_each_interruptibly(count, sizeof(Key), work);
  };
  weights.reserve(bags.weights.size());
  in_interruptible_ranges(
      bags.weights.size(), sizeof(float), [&](std::size_t first, std::size_t end) {
        weights.insert(weights.end(), bags.weights.data() + first, bags.weights.data() + end);
      });
  ends.reserve(bags.offsets.size());
  for_each(bags.offsets.size(), [&](std::size_t bag) {
    const bool is_last = bag + 1 == bags.offsets.size();
    ends.push_back(static_cast<std::uint32_t>(is_last ? bags.keys.size() : bags.offsets[bag + 1]));
  });
  const std::span<const std::uint32_t> slots = batch.slots.span();
  const std::span<const BatchPlan::Repeat> repeats = batch.repeats.span();
  if (batch.keeps_order())
    for_each(unique_indices.size(),
             [&](std::size_t slot) { unique_indices[slot] = static_cast<std::uint32_t>(slot); });
  for_each(slots.size(), [&](std::size_t unique_index) {
    unique_indices[slots[unique_index]] = static_cast<std::uint32_t>(unique_index);
  });
  for_each(repeats.size(),
           [&](std::size_t i) { unique_indices[repeats[i].slot] = repeats[i].unique_index; });
  batch.slots = {};
  batch.repeats = {};
}

bool BagPlan::advance(BagSlice& slice, std::size_t most) const {
  if (slice.next_bag == ends.size()) return false;
  const std::size_t first = slice.next_entry;
  slice.first_bag = slice.next_bag;
  slice.continues_bag = first != (slice.first_bag == 0 ? 0 : ends[slice.first_bag - 1]);
  const std::size_t last_bag =
      std::min(slice.first_bag + (slice.continues_bag ? 1 : most), ends.size());
  slice.ends.clear();
  for (; slice.next_bag < last_bag && ends[slice.next_bag] - first <= most; ++slice.next_bag)
    slice.ends.push_back(static_cast<std::uint32_t>(ends[slice.next_bag] - first));
  if (slice.ends.empty()) slice.ends.push_back(static_cast<std::uint32_t>(most));
  const std::size_t count = slice.ends.back();
  slice.next_entry = first + count;
  slice.bagging = {slice.ends, unique_indices.subspan(first, count), {}};
  if (!weights.empty()) slice.bagging.weights = std::span(weights).subspan(first, count);
  return true;
}

float BagPlan::scale_of(std::size_t bag) const {
  if (pooling == Pooling::sum) return 1;
  return 1 / static_cast<float>(ends[bag] - (bag == 0 ? 0 : ends[bag - 1]));
}

void BagPlan::fold_scales() {
  if (pooling == Pooling::sum) return;
  weights.resize(unique_indices.size(), 1);
  for_each_entry([&](std::size_t bag, std::size_t entry) { weights[entry] *= scale_of(bag); });
  pooling = Pooling::sum;
}

std::size_t BagPlan::shard_of(std::uint32_t unique_index) const {
  if (batch.shard_ends.size() == 1) return 0;
  return std::ranges::upper_bound(batch.shard_ends, unique_index) - batch.shard_ends.begin();
}

std::size_t BagPlan::count_vectors() const {
  std::vector<std::size_t> last_bags(batch.shard_ends.size(), -1);
  std::size_t count = 0;
  for_each_entry([&](std::size_t bag, std::size_t entry) {
    count += std::exchange(last_bags[shard_of(unique_indices[entry])], bag) != bag ? 1 : 0;
  });
  return count;
}

std::vector<BagChunk> split_bags(const BagPlan& plan, std::size_t most_keys,
                                 std::size_t most_bags) {
  struct Seen {
    std::uint32_t chunk;
    std::uint32_t index;
  };
  constexpr std::uint32_t none = -1;
  const View<Seen> memory = allocate<Seen>(plan.batch.keys.size());
  const std::span<Seen> seen = memory.span();  // By unique index.
  fill_interruptibly(seen, {none, 0});
  const std::span<const Key> keys = plan.batch.keys.span();
  std::vector<BagChunk> chunks;
  std::vector<std::uint32_t> open(plan.batch.shard_ends.size(), none);  // By shard.
  const auto takes = [&](const BagChunk& chunk, std::uint32_t bag) {
    if (chunk.bags.back() == bag) return chunk.indices.size() / 2 < most_keys;
    return chunk.indices.size() < most_keys && chunk.bags.size() < most_bags;
  };

  plan.for_each_entry([&](std::uint32_t bag, std::size_t entry) {
    const std::uint32_t unique_index = plan.unique_indices[entry];
    const std::size_t shard = plan.shard_of(unique_index);
    if (open[shard] == none || !takes(chunks[open[shard]], bag)) {
      open[shard] = static_cast<std::uint32_t>(chunks.size());
      chunks.push_back({shard});
    }
    BagChunk& chunk = chunks[open[shard]];
    if (chunk.bags.empty() || chunk.bags.back() != bag) {
      chunk.bags.push_back(bag);
      chunk.ends.emplace_back();
    }
    if (seen[unique_index].chunk != open[shard]) {
      seen[unique_index] = {open[shard], static_cast<std::uint32_t>(chunk.keys.size())};
      chunk.keys.push_back(keys[unique_index]);
    }
    chunk.indices.push_back(seen[unique_index].index);
    if (!plan.weights.empty()) chunk.weights.push_back(plan.weights[entry]);
    chunk.ends.back() = static_cast<std::uint32_t>(chunk.indices.size());
  });
  return chunks;
}

void BagChunk::write(Frame& request, bool may_repeat) const {
  // An index has half the bytes of a key.
  const bool has_indices =
      may_repeat ? 2 * keys.size() < indices.size() : keys.size() < indices.size();
  wire::Bags& header = *request.header.mutable_batch()->mutable_bags();
  header.set_count(static_cast<std::uint32_t>(bags.size()));
  header.set_has_indices(has_indices);
  header.set_has_weights(!weights.empty());

  const View<Key> sent = allocate<Key>(has_indices ? keys.size() : indices.size());
  if (has_indices) {
    std::ranges::copy(keys, sent.data());
  } else {
    std::ranges::transform(indices, sent.data(),
                           [this](std::uint32_t index) { return keys[index]; });
  }
  const std::array pieces{std::as_bytes(std::span(ends)),
                          std::as_bytes(std::span(indices).first(has_indices ? indices.size() : 0)),
                          std::as_bytes(std::span(weights))};
  const MutableBytes entries =
      allocate_bytes(pieces[0].size() + pieces[1].size() + pieces[2].size());
  std::byte* next = entries.data();
  for (const auto piece : pieces) next = std::ranges::copy(piece, next).out;
  request.parts[0] = sent.as<const std::byte>();
  request.parts[2] = entries;
}

}  // namespace shardwire
