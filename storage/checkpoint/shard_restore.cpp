#include "storage/checkpoint/shard_restore.hpp"

#include <unordered_map>

#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr std::uint64_t verified_slice_bytes = std::uint64_t{32} << 20U;

std::map<std::uint32_t, std::size_t> rows_by_partition(std::span<const Block> blocks) {
  std::map<std::uint32_t, std::size_t> rows;
  for (const Block& block : blocks) rows[block.partition()] += block.rows;
  return rows;
}

// A table that fits its limit may exceed it until a later layer's erasures are applied. So only one
// that was saved under a much higher limit is cut down during the load.
bool is_far_over_limit(RowTable& table) {
  constexpr std::uint64_t slack_rows = 65'536;
  return table.evictor() != nullptr &&
         table.size() / 2 > std::max(table.evictor()->limit(), slack_rows);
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

bool sketch_fits(const TableDefinition& saved, std::uint32_t saved_partitions,
                 const TableDefinition& table, std::uint32_t partitions) {
  return saved.admit && table.admit && saved.admit->sketch_bytes == table.admit->sketch_bytes &&
         Partitioner(saved.routing, saved_partitions) == Partitioner(table.routing, partitions);
}

const TableDefinition& ShardRestore::saved_table(const SavedAs& source) const {
  const auto& all = generation_.definitions();
  const auto saved = std::ranges::find(all, source.name, &TableDefinition::name);
  if (saved == all.end()) fail(Code::not_found, "no table {:?} was saved", source.name);
  return *saved;
}

bool ShardRestore::is_routed_alike(const TableDefinition& definition, const SavedAs& source) const {
  return Partitioner(definition.routing, target_.partitions) ==
         Partitioner(saved_table(source).routing, generation_.entry().partitions());
}

std::vector<std::vector<const Layer*>> ShardRestore::open_layers(const TableDefinition& definition,
                                                                 const SavedAs& source) {
  const bool needs_only_own_files =
      is_routed_alike(definition, source) && generation_.map() == map_;
  std::vector<std::vector<const Layer*>> chains;
  for (std::uint32_t shard = 0; shard < generation_.shards(); ++shard) {
    if (needs_only_own_files && shard != target_.shard) continue;
    generation_.open(disk_, shard, target_.is_partial ? ReadAhead::off : ReadAhead::on);
    chains.push_back(generation_.layers_of(source.name, shard));
  }
  return chains;
}

void ShardRestore::each_block(const TableDefinition& definition, const SavedAs& source,
                              const Visit& visit) {
  const TableDefinition& saved = saved_table(source);
  check_fit(saved, definition, source.with_optimizer_state).value();
  const RowLayout layout = layout_of(saved);
  const Partitioner ours(definition.routing, target_.partitions);
  const bool routed_alike = is_routed_alike(definition, source);
  const bool wants_usage = RowUsage::are_alike(saved, definition);

  const auto visit_layer = [&](const Layer& layer, std::size_t depth, std::uint64_t usage_clock) {
    const std::span<const Block> blocks = blocks_of(layer, source.name);
    std::map<std::uint32_t, std::size_t> partition_rows = rows_by_partition(blocks);
    const auto usages_at = layer.array<std::uint64_t>(layer.table(source.name).usages_at(),
                                                      wants_usage ? blocks.size() : 0);
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const Block& block = blocks[i];
      if (stop_) fail(Code::cancelled, "the load was stopped");
      if (routed_alike && map_.owner_of(ours, block.partition()) != target_.shard) continue;
      verify_slices_until(layer, block.rows_at);
      const auto keys = layer.array<Key>(block.keys_at, block.keys());
      layer.array<std::uint32_t>(block.index_at, block.index_size());  // Only to verify the index.
      RowRecords records{layout, keys.subspan(block.rows), keys.first(block.rows),
                         layer.values(block.rows_at, layout.row, block.rows),
                         layer.values(block.states_at, layout.state,
                                      source.with_optimizer_state ? block.rows : 0)};
      if (wants_usage) records.usage = layer.array<std::uint64_t>(usages_at[i], block.rows);
      records.usage_clock = usage_clock;
      visit({records, depth, routed_alike ? std::optional(block.partition()) : std::nullopt,
             partition_rows[block.partition()]});
    }
  };
  for (const std::vector<const Layer*>& chain : open_layers(definition, source)) {
    for (std::size_t depth = 0; depth < chain.size(); ++depth)
      visit_layer(*chain[depth], depth, chain.back()->table(source.name).usage_clock());
  }
}

void ShardRestore::each_sketch_block(const TableDefinition& definition, const SavedAs& source,
                                     const VisitSketch& visit) {
  if (!sketch_fits(saved_table(source), generation_.entry().partitions(), definition,
                   target_.partitions))
    return;
  const Partitioner ours(definition.routing, target_.partitions);
  const std::size_t slots =
      AdmissionSketch::slots_per_partition(*definition.admit, target_.partitions);
  for (const std::vector<const Layer*>& chain : open_layers(definition, source)) {
    const Layer& layer = *chain.back();
    const wire::Contents::Table& entry = layer.table(source.name);
    for (const SketchBlock& block :
         layer.array<SketchBlock>(entry.sketch_at(), entry.sketch_blocks())) {
      if (block.partition >= target_.partitions || block.first > slots ||
          block.count > slots - block.first)
        throw Error(about_file(layer.path(), {Code::damaged, "a block of its sketch is invalid"}));
      if (map_.owner_of(ours, block.partition) == target_.shard)
        visit(block, layer.array<AdmissionSketch::Slot>(block.slots_at, block.count));
    }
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
  each_sketch_block(definition, source, [](const SketchBlock&, auto /*slots*/) {});
}

void ShardRestore::fill(RowTable& table, const SavedAs& source) {
  BackgroundCopier copier;  // It fills the rows while this thread builds the index.
  each_block(table.definition(), source, [&](const Arrays& block) {
    if (block.depth != 0 || !block.records.erased.empty()) copier.finish();
    if (block.partition) {
      if (table.evictor() == nullptr || block.partition_rows <= table.evictor()->limit())
        table.expect(*block.partition, block.partition_rows);
      table.restore(block.records, block.depth == 0, &copier);
    } else {
      table.restore({block.records.layout, block.records.erased});
      restore_some(table, block, block.depth == 0, nullptr);
    }
    if (!is_far_over_limit(table)) return;
    copier.finish();
    table.evict(SIZE_MAX);
  });
  copier.finish();
  restore_sketch(table, source);
}

// A merge leaves the table its own counts, in the partitions where it has any.
void ShardRestore::restore_sketch(RowTable& table, const SavedAs& source) {
  bool is_wanted = false;
  each_sketch_block(table.definition(), source, [&](const SketchBlock& block, auto slots) {
    if (block.first == 0) is_wanted = table.sketch()->slots(block.partition).empty();
    if (is_wanted)
      std::ranges::copy(slots,
                        table.sketch()->make_slots(block.partition).subspan(block.first).begin());
  });
}

// Erasing a key would remove the table's own row. So rows that a later layer erases are skipped.
void ShardRestore::merge(RowTable& table, const SavedAs& source, bool may_evict) {
  std::unordered_map<Key, std::size_t> last_erased_at;
  each_block(table.definition(), source, [&](const Arrays& block) {
    for (const Key key : block.records.erased) last_erased_at[key] = block.depth;
  });
  each_block(table.definition(), source, [&](const Arrays& block) {
    restore_some(table, block, false, [&](Key key) {
      const auto erased = last_erased_at.find(key);
      return erased == last_erased_at.end() || erased->second <= block.depth;
    });
    if (may_evict && is_far_over_limit(table)) table.evict(SIZE_MAX);
  });
  restore_sketch(table, source);
}

void ShardRestore::restore_some(RowTable& table, const Arrays& block, bool are_new,
                                const std::function<bool(Key)>& is_wanted) const {
  std::vector<Key> keys;
  std::vector<std::uint32_t> slots;
  for (std::uint32_t i = 0; i < block.records.keys.size(); ++i) {
    const Key key = block.records.keys[i];
    if (map_.shard_of(table.partitioner(), key) != target_.shard) continue;
    if (is_wanted && !is_wanted(key)) continue;
    keys.push_back(key);
    slots.push_back(i);
  }
  RowRecords wanted = block.records;
  wanted.erased = {};
  wanted.keys = keys;
  wanted.indices = slots;
  table.restore(wanted, are_new);
}

void ShardRestore::open_own_files() {
  if (target_.shard == 0) generation_.open_state(disk_);
  if (target_.is_partial) return;
  for (std::size_t shard = target_.shard; shard < generation_.shards(); shard += target_.shards) {
    generation_.open(disk_, shard);
    for (const Layer& layer : generation_.layers(shard)) {
      layer.expect_one_pass();
      for (std::uint64_t at = 0; at < layer.size(); at += verified_slice_bytes)
        slices_.push_back({&layer, at});
    }
  }
}

void ShardRestore::verify(const Slice& slice) const {
  if (stop_) fail(Code::cancelled, "the load was stopped");
  slice.layer->array<std::byte>(slice.first,
                                std::min(verified_slice_bytes, slice.layer->size() - slice.first));
}

bool ShardRestore::verify_next_slice() {
  const std::size_t next = slices_taken_++;
  if (next < slices_.size()) verify(slices_[next]);
  return next < slices_.size();
}

// Reading further on keeps the disk busier than waiting for another thread's pages would.
void ShardRestore::verify_slices_until(const Layer& layer, std::uint64_t position) {
  while (!layer.if_unverified(position, 1).empty() && verify_next_slice()) continue;
}

// The second pass covers the slices that another thread has not finished, or has found damaged.
Status ShardRestore::verify_own_layers() try {
  while (verify_next_slice()) continue;
  for (const Slice& slice : slices_) verify(slice);
  return {};
} catch (const std::exception& error) {
  return failure_from(error);
}

}  // namespace shardwire
