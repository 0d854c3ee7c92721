#include "actors/worker/bag_plan.hpp"

#include <shardwire/resource.hpp>

#include <algorithm>
#include <numeric>

#include "proto/failure.hpp"

namespace shardwire {

Status check_bags(const Bags& bags) {
  const auto& [keys, offsets, weights, pooling] = bags;
  if (pooling > Pooling::mean) return {Code::invalid_argument, "there is no such pooling"};
  if (!weights.empty() && weights.size() != keys.size())
    return failure(Code::invalid_argument, "{} keys need as many weights, not {}", keys.size(),
                   weights.size());
  if (offsets.empty() ? keys.empty()
                      : offsets.front() == 0 && offsets.back() <= keys.size() &&
                            std::ranges::is_sorted(offsets))
    return {};
  return failure(Code::invalid_argument,
                 "the offsets must start at 0, never fall, and not pass the {} keys", keys.size());
}

BagPlan::BagPlan(const Bags& bags, BatchPlan its_batch)
    : batch(std::move(its_batch)),
      pooling(bags.pooling),
      ends(bags.offsets.size()),
      places(bags.keys.size()),
      weights(bags.weights.begin(), bags.weights.end()) {
  for (std::size_t bag = 0; bag < ends.size(); ++bag)
    ends[bag] = static_cast<std::uint32_t>(bag + 1 == ends.size() ? bags.keys.size()
                                                                  : bags.offsets[bag + 1]);
  if (batch.keeps_order()) std::iota(places.begin(), places.end(), 0);
  const std::span<const std::uint32_t> slots = batch.slots.span();
  for (std::uint32_t place = 0; place < slots.size(); ++place) places[slots[place]] = place;
  for (const auto [slot, place] : batch.repeats.span()) places[slot] = place;
  batch.slots = {};
  batch.repeats = {};
}

float BagPlan::scale_of(std::size_t bag) const {
  if (pooling == Pooling::sum) return 1;
  return 1 / static_cast<float>(ends[bag] - (bag == 0 ? 0 : ends[bag - 1]));
}

void BagPlan::fold_scales() {
  if (pooling == Pooling::sum) return;
  weights.resize(places.size(), 1);
  for (std::size_t bag = 0, entry = 0; bag < ends.size(); ++bag) {
    for (const float scale = scale_of(bag); entry < ends[bag]; ++entry) weights[entry] *= scale;
  }
  pooling = Pooling::sum;
}

std::size_t BagPlan::shard_of(std::uint32_t place) const {
  if (batch.shard_ends.size() == 1) return 0;
  return std::ranges::upper_bound(batch.shard_ends, place) - batch.shard_ends.begin();
}

std::size_t BagPlan::count_vectors() const {
  std::vector<std::size_t> last_bags(batch.shard_ends.size(), -1);
  std::size_t count = 0;
  for (std::size_t bag = 0, entry = 0; bag < ends.size(); ++bag) {
    for (; entry < ends[bag]; ++entry)
      count += std::exchange(last_bags[shard_of(places[entry])], bag) != bag ? 1 : 0;
  }
  return count;
}

std::vector<BagChunk> cut_bags(const BagPlan& plan, std::size_t most_keys, std::size_t most_bags) {
  struct Seen {
    std::uint32_t chunk = -1;
    std::uint32_t index = 0;
  };
  std::vector<Seen> seen(plan.batch.keys.size());  // By place.
  const std::span<const Key> keys = plan.batch.keys.span();
  std::vector<BagChunk> chunks;
  constexpr std::uint32_t none = -1;
  std::vector<std::uint32_t> open(plan.batch.shard_ends.size(), none);  // By shard.
  const auto takes = [&](const BagChunk& chunk, std::uint32_t bag) {
    if (chunk.bags.back() == bag) return chunk.indices.size() / 2 < most_keys;
    return chunk.indices.size() < most_keys && chunk.bags.size() < most_bags;
  };

  std::size_t entry = 0;
  for (std::uint32_t bag = 0; bag < plan.ends.size(); ++bag) {
    for (; entry < plan.ends[bag]; ++entry) {
      const std::uint32_t place = plan.places[entry];
      const std::size_t shard = plan.shard_of(place);
      if (open[shard] == none || !takes(chunks[open[shard]], bag)) {
        open[shard] = static_cast<std::uint32_t>(chunks.size());
        chunks.push_back({shard});
      }
      BagChunk& chunk = chunks[open[shard]];
      if (chunk.bags.empty() || chunk.bags.back() != bag) {
        chunk.bags.push_back(bag);
        chunk.ends.emplace_back();
      }
      if (seen[place].chunk != open[shard]) {
        seen[place] = {open[shard], static_cast<std::uint32_t>(chunk.keys.size())};
        chunk.keys.push_back(keys[place]);
      }
      chunk.indices.push_back(seen[place].index);
      if (!plan.weights.empty()) chunk.weights.push_back(plan.weights[entry]);
      chunk.ends.back() = static_cast<std::uint32_t>(chunk.indices.size());
    }
  }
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
