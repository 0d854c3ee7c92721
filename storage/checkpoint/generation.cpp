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
  if (shards() == 0 || shards() > entry_.partitions() || entry_.partitions() > max_partitions)
    refuse(Code::damaged, "its shard or partition count is invalid");
  for (const wire::Generation::Table& table : entry_.tables()) {
    Result<TableDefinition> definition = from_wire(table.definition());
    if (!definition.ok()) refuse(Code::unsupported, definition.status().message());
    if (!definitions_.empty() && definitions_.back().name >= definition.value().name)
      refuse(Code::damaged, "its tables are out of order");
    definitions_.push_back(std::move(definition).value());
  }
}

void Generation::open(Disk& disk, std::size_t shard) {
  if (!layers_[shard].empty()) return;
  for (const wire::Generation::Layer& layer : entry_.shards(static_cast<int>(shard)).layers())
    layers_[shard].emplace_back(disk, layer_path(folder_, shard, layer), layer);
}

std::span<const Layer> Generation::layers_of(const std::string& table, std::size_t shard) const {
  const std::span all = layers_[shard];
  for (std::size_t first = all.size(); first > 0; --first) {
    if (all[first - 1].table(table).whole()) return all.subspan(first - 1);
  }
  throw Error(about_file(manifest_path(folder_),
                         failure(Code::damaged, "no layer holds all of table {:?}", table)));
}

}  // namespace shardwire
