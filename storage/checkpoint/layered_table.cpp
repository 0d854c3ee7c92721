#include "storage/checkpoint/layered_table.hpp"

#include "storage/paging.hpp"

namespace shardwire {

LayeredTable::LayeredTable(std::shared_ptr<const Generation> generation, int number)
    : generation_(std::move(generation)),
      number_(number),
      partitioner_(definition().routing, generation_->entry().partitions()),
      parts_(generation_->shards()) {
  for (std::size_t shard = 0; shard < parts_.size(); ++shard) {
    for (const Layer& layer : generation_->layers_of(definition().name, shard))
      parts_[shard].push_back({&layer, &layer.table(definition().name)});
  }
}

LayeredTable::Entry LayeredTable::find(std::span<const Part> parts, Key key) const {
  const std::uint64_t hash = hash_key(key);
  const Place place = partitioner_.place_of(key, hash);
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    const std::span<const Block> blocks = part->blocks();
    const auto after = std::ranges::upper_bound(blocks, place, {}, &Block::place);
    if (after == blocks.begin()) continue;
    const Block& block = *std::prev(after);
    if (const auto number = part->layer->find(block, key, hash)) {
      return {part->layer, *number < block.rows,
              block.rows_at + (*number * definition().dim * sizeof(float))};
    }
  }
  return {};
}

void LayeredTable::pull(std::span<const Key> keys, std::span<float> rows,
                        std::span<std::uint8_t> found) const {
  const std::size_t dim = definition().dim;
  std::vector<Entry> entries;
  std::vector<std::span<const std::byte>> cold;
  entries.reserve(keys.size());
  for (const Key key : keys) {
    const Entry& entry =
        entries.emplace_back(find(parts_[partitioner_.shard_of(key, generation_->shards())], key));
    if (!entry.has_row) continue;
    const auto bytes = entry.layer->if_unused(entry.row_at, dim * sizeof(float));
    if (!bytes.empty()) cold.push_back(bytes);
  }
  request_pages(cold);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (entries[i].has_row) {
      std::ranges::copy(entries[i].layer->array<float>(entries[i].row_at, dim), &rows[i * dim]);
    } else {
      std::fill_n(&rows[i * dim], dim, 0.0F);
    }
    if (!found.empty()) found[i] = entries[i].has_row ? 1 : 0;
  }
}

RowBatch LayeredTable::rows_of(std::span<const Part> parts, const Block& block) const {
  const Layer& layer = *parts.front().layer;
  const std::size_t dim = definition().dim;
  const auto keys = layer.array<Key>(block.keys_at, block.rows);
  const auto rows = layer.array<float>(block.rows_at, block.rows * dim);
  if (parts.size() == 1) return {layer.view(keys), layer.view(rows)};

  const View<Key> kept_keys = allocate<Key>(keys.size());
  const View<float> kept_rows = allocate<float>(rows.size());
  std::size_t kept = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (find(parts.subspan(1), keys[i]).layer != nullptr) continue;
    kept_keys.data()[kept] = keys[i];
    std::copy_n(&rows[i * dim], dim, kept_rows.data() + (kept++ * dim));
  }
  return {kept_keys.slice(0, kept), kept_rows.slice(0, kept * dim)};
}

}  // namespace shardwire
