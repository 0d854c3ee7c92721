#include "storage/checkpoint/layered_table.hpp"

#include "storage/memory/paging.hpp"

namespace shardwire {

LayeredTable::LayeredTable(std::shared_ptr<const Generation> generation, int number)
    : RowReader(ServedFormat::of(layout_of(generation->definitions()[number]).row)),
      generation_(std::move(generation)),
      number_(number),
      layout_(layout_of(definition())),
      partitioner_(definition().routing, generation_->entry().partitions()),
      parts_(generation_->shards()),
      zero_row_(layout_.row.bytes()) {
  for (std::size_t shard = 0; shard < parts_.size(); ++shard) {
    for (const Layer* layer : generation_->layers_of(definition().name, shard))
      parts_[shard].push_back({layer, &layer->table(definition().name)});
  }
}

void LayeredTable::prepare_finders() const {
  if (has_finders_) return;
  const std::scoped_lock lock(finders_mutex_);
  for (const std::vector<Part>& shard : parts_) {
    for (const Part& part : shard) {
      if (!part.finder && !part.blocks().empty())
        part.finder.emplace(part.blocks(), partitioner_.end());
    }
  }
  has_finders_ = true;
}

inline bool LayeredTable::search_older_part(Search& search) const {
  do {
    if (search.part == search.oldest) return false;
  } while (!(--search.part)->finder);
  const Block& block = search.part->finder->find(partitioner_.position_of(search.key, search.hash));
  search.block = &block;
  search.probe = block.first_probe(search.hash);
  search.probes_left = block.index_size();
  search.entry = 0;
  search.part->layer->prefetch(block.index_at + (search.probe * sizeof(std::uint32_t)));
  return true;
}

// All searches take one probe at a time together, so that their cache misses overlap.
[[gnu::flatten]] void LayeredTable::find(std::span<const Key> keys, const auto& parts_of,
                                         std::span<Entry> entries) const {
  prepare_finders();
  const View<Search> room = allocate<Search>(keys.size());
  Search* const searches = room.data();
  const auto key_at = [](const Search& search) {
    return search.block->keys_at + ((search.entry - 1) * sizeof(Key));
  };
  // Returns whether the search goes on.
  const auto probe = [&](Search& search) {
    const Layer& layer = *search.part->layer;
    search.entry = search.probes_left-- == 0 ? 0 : layer.entry_at(*search.block, search.probe);
    if (search.entry == 0) return search_older_part(search);
    layer.prefetch(key_at(search));
    return true;
  };

  std::size_t open = 0;
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    const std::uint64_t hash = hash_key(keys[i]);
    const std::span<const Part> parts = parts_of(keys[i], hash);
    searches[open] = {keys[i], hash, parts.data(), parts.data() + parts.size(), nullptr, 0, 0,
                      0,       i};
    open += search_older_part(searches[open]) ? 1 : 0;
    entries[i] = {nullptr, erased};
  }
  const std::size_t row_bytes = layout_.row.bytes();
  while (open != 0) {
    std::size_t kept = 0;
    for (Search& search : std::span(searches, open)) {
      if (search.entry != 0) {
        const Block& block = *search.block;
        if (search.part->layer->value<Key>(key_at(search)) == search.key) {
          const std::uint64_t row_at = block.rows_at + ((search.entry - 1) * row_bytes);
          entries[search.number] = {search.part->layer,
                                    search.entry <= block.rows ? row_at : erased};
          continue;
        }
        search.probe = block.probe_after(search.probe);
      }
      if (probe(search)) searches[kept++] = search;
    }
    open = kept;
  }
}

std::shared_lock<RowLock> LayeredTable::locate(std::span<const Key> keys,
                                               std::span<std::byte*> rows) const {
  const ShardMap& map = generation_->map();
  const auto parts_of = [&](Key key, std::uint64_t hash) {
    return std::span(parts_[map.owner_of(partitioner_, partitioner_.partition_of(key, hash))]);
  };
  const std::size_t row_bytes = layout_.row.bytes();
  const std::size_t misalignment = layout_.row.is_narrow() ? 1 : 3;
  std::array<Entry, max_group_keys> room;
  for (; !keys.empty(); rows = rows.last(keys.size())) {
    const auto entries = std::span(room).first(std::min(room.size(), keys.size()));
    find(keys.first(entries.size()), parts_of, entries);
    keys = keys.subspan(entries.size());

    std::vector<std::size_t> cold;
    std::vector<std::span<const std::byte>> unverified;
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const auto [layer, row_at] = entries[i];
      const std::byte* row = row_at == erased ? zero_row() : layer->if_verified(row_at, row_bytes);
      rows[i] = const_cast<std::byte*>(row);
      if (row_at == erased || (row != nullptr && (row_at & misalignment) == 0)) continue;
      cold.push_back(i);
      if (const auto bytes = layer->if_unverified(row_at, row_bytes); !bytes.empty())
        unverified.push_back(bytes);
    }
    request_pages(unverified);
    for (const std::size_t i : cold) {
      const auto [layer, row_at] = entries[i];
      rows[i] = const_cast<std::byte*>(layer->values(row_at, layout_.row, 1).data());
    }
  }
  return {};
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
  std::vector<Entry> newer(keys.size());
  for (std::size_t first = 0; first < keys.size(); first += max_group_keys) {
    find(
        keys.subspan(first, std::min(max_group_keys, keys.size() - first)),
        [&](Key /*key*/, std::uint64_t /*hash*/) { return parts.subspan(1); },
        std::span(newer).subspan(first));
  }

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
