#pragma once

#include "actors/testing/simulated_disk.hpp"
#include "storage/checkpoint/folder.hpp"
#include "storage/checkpoint/layer_writer.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

/// Saves one table with no actors, as the only shard of its job.
struct SavedByHand {
  static constexpr const char* folder = "/ckpt";

  /// `meanwhile` runs between the calls of `LayerWriter::write_next`.
  void save(RowTable& table, const std::function<void()>& meanwhile = [] {}) {
    LockedFolder locked(disk, folder);
    wire::Generation generation = locked.newest();
    generation.set_number(generation.number() + 1);
    generation.set_partitions(table.partitioner().partitions());
    if (generation.shards().empty()) generation.add_shards();
    wire::Generation::Layer& layer = *generation.mutable_shards(0)->add_layers();
    layer.set_generation(generation.number());
    layer.set_id(generation.number());

    LayerWriter writer(layer.id());
    const auto file = disk.create(layer_path(folder, 0, layer));
    const auto append = [&](const Bytes& bytes) {
      file->append(bytes.span());
      layer.set_size(layer.size() + bytes.size());
    };
    for (writer.begin(table, generation.number() > 1); !writer.write_next(table); meanwhile())
      append(writer.drain());
    append(writer.finish());

    generation.clear_tables();
    *generation.add_tables()->mutable_definition() = to_wire(table.definition());
    generation.mutable_tables(0)->set_rows(writer.rows());
    locked.publish(generation, 1);
  }

  SimulatedDisk disk;
};

}  // namespace shardwire
