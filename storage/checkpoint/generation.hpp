#pragma once

#include <shardwire/checkpoint.hpp>

#include "storage/checkpoint/layer.hpp"
#include "storage/checkpoint/state_file.hpp"
#include "storage/schema/shard_map.hpp"

namespace shardwire {

/// A generation's validated manifest entry, and its files opened so far. Methods throw `Error`.
class Generation {
 public:
  Generation(Disk::Path folder, wire::Generation entry);

  const Disk::Path& folder() const { return folder_; }
  const wire::Generation& entry() const { return entry_; }
  const std::vector<TableDefinition>& definitions() const { return definitions_; }
  std::uint32_t shards() const { return static_cast<std::uint32_t>(layers_.size()); }
  const ShardMap& map() const { return *map_; }

  /// Maps a shard's layers, unless they are mapped already.
  void open(Disk& disk, std::size_t shard, ReadAhead read_ahead = ReadAhead::on);
  /// A shard's layers, the oldest first. Empty before `open`.
  const std::vector<Layer>& layers(std::size_t shard) const { return layers_[shard]; }
  /// The layers needed to read `table`: one that holds all of it, and then those with its changes.
  std::vector<const Layer*> layers_of(const std::string& table, std::size_t shard) const;

  /// Maps the file of the user's state, if there is one.
  void open_state(Disk& disk);
  const std::optional<StateFile>& state() const { return state_; }

 private:
  Disk::Path folder_;
  wire::Generation entry_;
  std::vector<TableDefinition> definitions_;
  std::shared_ptr<const ShardMap> map_;
  std::vector<std::vector<Layer>> layers_;
  std::optional<StateFile> state_;
};

/// `Checkpoint::open` on any disk. Throws `Error`.
Checkpoint open_checkpoint(Disk& disk, const Disk::Path& folder,
                           std::optional<std::uint64_t> generation, std::string_view tag);

}  // namespace shardwire
