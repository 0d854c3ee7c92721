#include "storage/checkpoint/generation.hpp"

#include "proto/failure.hpp"
#include "storage/checkpoint/folder.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

Generation::Generation(Disk::Path folder, wire::Generation entry)
    : folder_(std::move(folder)), entry_(std::move(entry)), layers_(entry_.shards_size()) {
  const auto refuse = [&](Code code, const std::string& why) {
    throw Error(about_file(manifest_path(folder_), {code, why}));
  };
  if (shards() == 0 || !ShardMap::is_valid(entry_.partitions(), shards(), entry_.owners()))
    refuse(Code::damaged, "its shard or partition count is invalid");
  map_ = std::make_shared<const ShardMap>(entry_.partitions(), shards(), entry_.owners());
  for (const wire::Generation::Table& table : entry_.tables()) {
    Result<TableDefinition> definition = from_wire(table.definition());
    if (!definition.ok()) refuse(Code::unsupported, definition.status().message());
    if (!definitions_.empty() && definitions_.back().name >= definition.value().name)
      refuse(Code::damaged, "its tables are out of order");
    definitions_.push_back(std::move(definition).value());
  }
}

void Generation::open(Disk& disk, std::size_t shard, ReadAhead read_ahead) {
  if (!layers_[shard].empty()) return;
  for (const wire::Generation::Layer& layer : entry_.shards(static_cast<int>(shard)).layers())
    layers_[shard].emplace_back(disk, layer_path(folder_, shard, layer), layer, read_ahead);
}

void Generation::open_state(Disk& disk) {
  if (entry_.has_state()) state_.emplace(disk, folder_, entry_.state());
}

std::vector<const Layer*> Generation::layers_of(const std::string& table, std::size_t shard) const {
  std::vector<const Layer*> chain;
  std::uint64_t base = 0;
  for (auto layer = layers_[shard].rbegin(); layer != layers_[shard].rend(); ++layer) {
    if (base != 0 && layer->id() != base) continue;
    chain.insert(chain.begin(), &*layer);
    if (layer->table(table).whole()) return chain;
    base = layer->table(table).base();
  }
  throw Error(about_file(manifest_path(folder_),
                         failure(Code::damaged, "no layer holds all of table {:?}", table)));
}

}  // namespace shardwire
