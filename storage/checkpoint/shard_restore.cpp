#include "storage/checkpoint/shard_restore.hpp"

#include <unordered_map>

#include "proto/failure.hpp"

namespace shardwire {
namespace {

std::map<std::uint32_t, std::size_t> rows_by_partition(std::span<const Block> blocks) {
  std::map<std::uint32_t, std::size_t> rows;
  for (const Block& block : blocks) rows[block.partition()] += block.rows;
  return rows;
}

}  // namespace

Status check_fit(const TableDefinition& saved, const TableDefinition& table,
                 bool with_optimizer_state) {
  const auto kind_of = [](const TableDefinition& definition) {
    const auto* custom = std::get_if<CustomOptimizer>(&definition.optimizer);
    return std::tuple(definition.optimizer.index(), custom == nullptr ? "" : custom->name,
                      optimizer_state_width(definition));
  };
  const bool has_same_dim = saved.dim == table.dim;
  if (has_same_dim && (!with_optimizer_state || kind_of(saved) == kind_of(table))) return {};
  return failure(Code::conflict, "the {} of {} does not fit the saved {}; {}",
                 has_same_dim ? "optimizer" : "dim", to_string(table), to_string(saved),
                 has_same_dim ? "turn `optimizer_state` off to load only its rows"
                              : "list the other tables in `tables` to load only those");
}

void ShardRestore::each_block(const TableDefinition& definition, const SavedAs& source,
                              const Visit& visit) {
  const auto& all = generation_.definitions();
  const auto saved = std::ranges::find(all, source.name, &TableDefinition::name);
  if (saved == all.end()) fail(Code::not_found, "no table {:?} was saved", source.name);
  check_fit(*saved, definition, source.with_optimizer_state).value();
  const std::size_t state_floats = source.with_optimizer_state ? optimizer_state_width(*saved) : 0;
  const Partitioner ours(definition.routing, target_.partitions);
  const bool routed_alike = ours == Partitioner(saved->routing, generation_.entry().partitions());

  const auto is_for_another_shard = [&](const Block& block) {
    return routed_alike && ours.owner_of(block.partition(), target_.shards) != target_.shard;
  };
  const bool needs_only_own_files = routed_alike && generation_.shards() == target_.shards;
  const ReadAhead read_ahead = target_.is_partial ? ReadAhead::off : ReadAhead::on;

  const auto visit_layer = [&](const Layer& layer, std::size_t depth) {
    const std::span<const Block> blocks = blocks_of(layer, source.name);
    std::map<std::uint32_t, std::size_t> partition_rows = rows_by_partition(blocks);
    for (const Block& block : blocks) {
      if (stop_) fail(Code::cancelled, "the load was stopped");
      if (is_for_another_shard(block)) continue;
      const auto keys = layer.array<Key>(block.keys_at, block.keys());
      layer.array<std::uint32_t>(block.index_at, block.index_size());  // Only to verify the index.
      const auto rows = layer.array<float>(block.rows_at, block.rows * definition.dim);
      const auto states = layer.array<float>(block.states_at, block.rows * state_floats);
      visit({keys.first(block.rows), keys.subspan(block.rows), rows.data(),
             state_floats == 0 ? nullptr : states.data(), depth,
             routed_alike ? std::optional(block.partition()) : std::nullopt,
             partition_rows[block.partition()]});
    }
  };
  for (std::uint32_t shard = 0; shard < generation_.shards(); ++shard) {
    if (needs_only_own_files && shard != target_.shard) continue;
    generation_.open(disk_, shard, read_ahead);
    std::size_t depth = 0;
    for (const Layer* layer : generation_.layers_of(source.name, shard))
      visit_layer(*layer, depth++);
  }
}

std::span<const Block> ShardRestore::blocks_of(const Layer& layer, const std::string& table) const {
  const wire::Contents::Table& entry = layer.table(table);
  if (target_.is_partial)
    layer.expect_one_pass(entry.blocks_at(), entry.blocks_at() + (entry.blocks() * sizeof(Block)));
  const auto blocks = layer.array<Block>(entry.blocks_at(), entry.blocks());
  for (const Block& block : blocks) {
    if (block.partition() >= generation_.entry().partitions())
      throw Error(about_file(layer.path(), {Code::damaged, "a block's partition is invalid"}));
  }
  // A table's arrays are contiguous, and end where its array of blocks begins.
  if (target_.is_partial && !blocks.empty())
    layer.expect_one_pass(blocks.front().keys_at, entry.blocks_at());
  return blocks;
}

void ShardRestore::verify(const TableDefinition& definition, const SavedAs& source) {
  each_block(definition, source, [](const Arrays&) {});
}

void ShardRestore::fill(RowTable& table, const SavedAs& source) {
  each_block(table.definition(), source, [&](const Arrays& block) {
    // Erase first: a key that is in both lists was erased and then created again.
    table.apply({Write::Kind::erase, block.erased}).value();
    if (!block.partition) return restore_some(table, block, block.depth == 0, nullptr);
    table.expect(*block.partition, block.partition_rows);
    table.restore({block.keys, block.rows, block.states, block.depth == 0});
  });
}

// Erasing a key would remove the table's own row. So rows that a later layer erases are skipped.
void ShardRestore::merge(RowTable& table, const SavedAs& source) {
  std::unordered_map<Key, std::size_t> last_erased_at;
  each_block(table.definition(), source, [&](const Arrays& block) {
    for (const Key key : block.erased) last_erased_at[key] = block.depth;
  });
  each_block(table.definition(), source, [&](const Arrays& block) {
    restore_some(table, block, false, [&](Key key) {
      const auto erased = last_erased_at.find(key);
      return erased == last_erased_at.end() || erased->second <= block.depth;
    });
  });
}

void ShardRestore::restore_some(RowTable& table, const Arrays& block, bool are_new,
                                const std::function<bool(Key)>& is_wanted) const {
  std::vector<Key> keys;
  std::vector<std::uint32_t> slots;
  for (std::uint32_t i = 0; i < block.keys.size(); ++i) {
    const Key key = block.keys[i];
    if (table.partitioner().shard_of(key, target_.shards) != target_.shard) continue;
    if (is_wanted && !is_wanted(key)) continue;
    keys.push_back(key);
    slots.push_back(i);
  }
  if (keys.empty()) return;
  table.restore(
      {keys, block.rows + (slots[0] * table.definition().dim),
       block.states == nullptr ? nullptr : block.states + (slots[0] * table.state_width()), are_new,
       slots.data()});
}

void ShardRestore::open_own_files() {
  if (target_.shard == 0) generation_.open_state(disk_);
  if (target_.is_partial) return;
  for (std::size_t shard = target_.shard; shard < generation_.shards(); shard += target_.shards) {
    generation_.open(disk_, shard);
    for (const Layer& layer : generation_.layers(shard)) layer.expect_one_pass();
  }
}

Status ShardRestore::verify_own_layers() const try {
  constexpr std::uint64_t stride = std::uint64_t{16} << 20U;
  if (target_.is_partial) return {};
  for (std::size_t shard = target_.shard; shard < generation_.shards(); shard += target_.shards) {
    for (const Layer& layer : generation_.layers(shard)) {
      for (std::uint64_t at = 0; at < layer.size(); at += stride) {
        if (stop_) fail(Code::cancelled, "the load was stopped");
        layer.array<std::byte>(at, std::min(stride, layer.size() - at));
      }
    }
  }
  return {};
} catch (const std::exception& error) {
  return failure_from(error);
}

}  // namespace shardwire
