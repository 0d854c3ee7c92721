#include "storage/checkpoint/shard_restore.hpp"

#include "proto/failure.hpp"

namespace shardwire {

Status check_fit(const TableDefinition& saved, const TableDefinition& table) {
  const auto kind_of = [](const Optimizer& optimizer) {
    const auto* custom = std::get_if<CustomOptimizer>(&optimizer);
    return std::pair(optimizer.index(), custom == nullptr ? "" : custom->name);
  };
  if (saved.dim == table.dim && kind_of(saved.optimizer) == kind_of(table.optimizer) &&
      state_width(saved.optimizer, saved.dim) == state_width(table.optimizer, table.dim)) {
    return {};
  }
  return failure(Code::conflict, "the dim or the optimizer of {} does not fit the saved {}",
                 to_string(table), to_string(saved));
}

void ShardRestore::each_block(const TableDefinition& definition, const Visit& visit) {
  const auto& all = generation_.definitions();
  const auto saved = std::ranges::find(all, definition.name, &TableDefinition::name);
  if (saved == all.end()) fail(Code::not_found, "no table {:?} was saved", definition.name);
  check_fit(*saved, definition).value();
  const bool routed_alike = Partitioner(definition.routing, target_.partitions) ==
                            Partitioner(saved->routing, generation_.entry().partitions());
  for (std::uint32_t shard = 0; shard < generation_.shards(); ++shard) {
    if (routed_alike && generation_.shards() == target_.shards && shard != target_.shard) continue;
    generation_.open(disk_, shard);
    for (const Layer& layer : generation_.layers_of(definition.name, shard))
      each_block_of(layer, definition, routed_alike, visit);
  }
}

void ShardRestore::each_block_of(const Layer& layer, const TableDefinition& definition,
                                 bool routed_alike, const Visit& visit) const {
  const wire::Contents::Table& entry = layer.table(definition.name);
  const auto blocks = layer.array<Block>(entry.blocks_at(), entry.blocks());
  std::map<std::uint32_t, std::size_t> partition_rows;
  for (const Block& block : blocks) partition_rows[block.partition()] += block.rows;
  if (!blocks.empty() && partition_rows.rbegin()->first >= generation_.entry().partitions())
    throw Error(about_file(layer.path(), {Code::damaged, "a block's partition is invalid"}));

  const std::size_t state_floats = state_width(definition.optimizer, definition.dim);
  const Partitioner ours(definition.routing, target_.partitions);
  for (const Block& block : blocks) {
    if (stop_) fail(Code::cancelled, "the load was stopped");
    if (routed_alike && ours.owner_of(block.partition(), target_.shards) != target_.shard) continue;
    const auto keys = layer.array<Key>(block.keys_at, block.keys());
    layer.array<std::uint32_t>(block.index_at, block.index_size());  // Only to verify the index.
    visit({keys.first(block.rows), keys.subspan(block.rows),
           layer.array<float>(block.rows_at, block.rows * definition.dim).data(),
           layer.array<float>(block.states_at, block.rows * state_floats).data(), entry.whole(),
           routed_alike ? std::optional(block.partition()) : std::nullopt,
           partition_rows[block.partition()]});
  }
}

void ShardRestore::verify(const TableDefinition& definition) {
  each_block(definition, [](const Arrays&) {});
}

void ShardRestore::fill(RowTable& table) {
  std::vector<Key> keys;
  std::vector<std::uint32_t> slots;
  each_block(table.definition(), [&](const Arrays& block) {
    // Erase first: a key that is in both lists was erased and then created again.
    table.apply({Write::Kind::erase, block.erased}).value();
    if (block.partition) {
      table.expect(*block.partition, block.partition_rows);
      return table.restore({block.keys, block.rows, block.states, block.is_first_layer});
    }
    keys.clear();
    slots.clear();
    for (std::uint32_t i = 0; i < block.keys.size(); ++i) {
      if (table.partitioner().shard_of(block.keys[i], target_.shards) != target_.shard) continue;
      keys.push_back(block.keys[i]);
      slots.push_back(i);
    }
    if (keys.empty()) return;
    table.restore({keys, block.rows + (slots[0] * table.definition().dim),
                   block.states + (slots[0] * table.state_width()), block.is_first_layer,
                   slots.data()});
  });
}

void ShardRestore::open_own_layers() {
  for (std::size_t shard = target_.shard; shard < generation_.shards(); shard += target_.shards) {
    generation_.open(disk_, shard);
    std::ranges::for_each(generation_.layers(shard), &Layer::expect_one_pass);
  }
}

Status ShardRestore::verify_own_layers() const try {
  constexpr std::uint64_t stride = std::uint64_t{16} << 20U;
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
