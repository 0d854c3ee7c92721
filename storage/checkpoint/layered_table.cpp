#include "storage/checkpoint/layered_table.hpp"

#include "storage/kernels/bag_kernels.hpp"
#include "storage/kernels/row_kernels.hpp"
#include "storage/memory/paging.hpp"

namespace shardwire {
namespace {

constexpr std::size_t group_keys = 64;
constexpr std::size_t rows_ahead = 8;
constexpr std::size_t pooled_floats = std::size_t{1}
                                      << 18U;  // Rows are pooled in groups this large.

/// The last block that starts at or before `position`, or else the first. A branch-free search.
const Block& block_of(std::span<const Block> blocks, ScanPosition position) {
  const Block* first = blocks.data();
  for (std::size_t count = blocks.size(); count > 1; count -= count / 2)
    first += first[count / 2].position <= position ? count / 2 : 0;
  return *first;
}

}  // namespace

LayeredTable::LayeredTable(std::shared_ptr<const Generation> generation, int number)
    : generation_(std::move(generation)),
      number_(number),
      layout_(layout_of(definition())),
      partitioner_(definition().routing, generation_->entry().partitions()),
      parts_(generation_->shards()) {
  for (std::size_t shard = 0; shard < parts_.size(); ++shard) {
    for (const Layer* layer : generation_->layers_of(definition().name, shard))
      parts_[shard].push_back({layer, &layer->table(definition().name)});
  }
}

void LayeredTable::find(std::span<const Part> parts, std::span<Search> searches,
                        std::span<Entry> entries) const {
  for (std::size_t first = 0; first < searches.size(); first += group_keys)
    find_group(parts, searches.subspan(first, std::min(group_keys, searches.size() - first)),
               entries);
}

// Makes several passes over the keys, so that their cache misses overlap.
void LayeredTable::find_group(std::span<const Part> parts, std::span<Search> searches,
                              std::span<Entry> entries) const {
  const std::size_t row_bytes = layout_.row.bytes();
  for (auto part = parts.rbegin(); part != parts.rend() && !searches.empty(); ++part) {
    const Layer& layer = *part->layer;
    const std::span<const Block> blocks = part->blocks();
    if (blocks.empty()) continue;
    for (Search& search : searches) {
      search.block = &block_of(blocks, partitioner_.position_of(search.key, search.hash));
      layer.prefetch_probe(*search.block, search.hash);
    }
    for (const Search& search : searches) layer.prefetch_key(*search.block, search.hash);
    const auto settled = std::ranges::remove_if(searches, [&](const Search& search) {
      const std::optional<std::uint32_t> number =
          layer.find(*search.block, search.key, search.hash);
      if (number)
        entries[search.number] = {&layer, *number < search.block->rows,
                                  search.block->rows_at + (*number * row_bytes)};
      return number.has_value();
    });
    searches = searches.first(searches.size() - settled.size());
  }
}

void LayeredTable::pull(std::span<const Key> keys, std::span<float> rows,
                        std::span<std::uint8_t> found) const {
  const std::size_t dim = definition().dim;
  std::vector<std::vector<Search>> by_shard(parts_.size());
  for (std::size_t i = 0; i < keys.size(); ++i)
    by_shard[generation_->map().shard_of(partitioner_, keys[i])].push_back(
        {i, keys[i], hash_key(keys[i])});
  std::vector<Entry> entries(keys.size());
  for (std::size_t shard = 0; shard < parts_.size(); ++shard)
    find(parts_[shard], by_shard[shard], entries);

  std::vector<std::span<const std::byte>> cold;
  for (const Entry& entry : entries) {
    if (!entry.has_row) continue;
    const auto bytes = entry.layer->if_unverified(entry.row_at, layout_.row.bytes());
    if (!bytes.empty()) cold.push_back(bytes);
  }
  request_pages(cold);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (i + rows_ahead < keys.size() && entries[i + rows_ahead].has_row)
      entries[i + rows_ahead].layer->prefetch(entries[i + rows_ahead].row_at, layout_.row.bytes());
    if (entries[i].has_row) {
      from_stored(layout_.row, entries[i].layer->values(entries[i].row_at, layout_.row, 1).data(),
                  &rows[i * dim]);
    } else {
      std::fill_n(&rows[i * dim], dim, 0.0F);
    }
    if (!found.empty()) found[i] = entries[i].has_row ? 1 : 0;
  }
}

void LayeredTable::pull_bags(const Bags& bags, std::span<float> vectors) const {
  const std::size_t dim = definition().dim;
  const auto start_of = [&](std::size_t bag) {
    return bag < bags.offsets.size() ? bags.offsets[bag] : bags.keys.size();
  };
  std::vector<std::uint32_t> ends;
  std::vector<float> rows;
  for (std::size_t first = 0; first < bags.offsets.size(); first += ends.size()) {
    const std::size_t start = start_of(first);
    ends.clear();
    do {
      ends.push_back(static_cast<std::uint32_t>(start_of(first + ends.size() + 1) - start));
    } while (first + ends.size() < bags.offsets.size() && ends.back() * dim < pooled_floats);
    rows.resize(ends.back() * dim);
    pull(bags.keys.subspan(start, ends.back()), rows, {});
    const auto weights =
        bags.weights.empty() ? bags.weights : bags.weights.subspan(start, ends.back());
    pool_rows(
        {.ends = ends, .rows = {}, .weights = weights, .is_mean = bags.pooling == Pooling::mean},
        dim, rows.data(), &vectors[first * dim]);
  }
}

RowBatch LayeredTable::rows_of(std::span<const Part> parts, const Block& block,
                               bool with_state) const {
  const Layer& layer = *parts.front().layer;
  const std::size_t dim = definition().dim;
  const auto keys = layer.array<Key>(block.keys_at, block.rows);
  const auto rows = layer.values(block.rows_at, layout_.row, block.rows);
  const RowFormat state = with_state ? layout_.state : RowFormat();
  if (parts.size() == 1 && state.width == 0 && !layout_.row.is_narrow())
    return {layer.view(keys), layer.view(rows).as<const float>()};

  const auto states = layer.values(block.states_at, state, block.rows);
  std::vector<Search> searches;
  searches.reserve(keys.size());
  for (const Key key : keys) searches.push_back({searches.size(), key, hash_key(key)});
  std::vector<Entry> newer(keys.size());
  find(parts.subspan(1), searches, newer);

  const View<Key> kept_keys = allocate<Key>(keys.size());
  const std::size_t width = dim + state.width;
  const View<float> kept_rows = allocate<float>(keys.size() * width);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (newer[i].layer != nullptr) continue;
    kept_keys.data()[kept] = keys[i];
    float* const row = kept_rows.data() + (kept++ * width);
    from_stored(layout_.row, rows.data() + (i * layout_.row.bytes()), row);
    from_stored(state, states.data() + (i * state.bytes()), row + dim);
  }
  return {kept_keys.slice(0, kept), kept_rows.slice(0, kept * width)};
}

}  // namespace shardwire
