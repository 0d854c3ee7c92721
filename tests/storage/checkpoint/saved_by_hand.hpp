#pragma once

#include "actors/testing/simulated_disk.hpp"
#include "storage/checkpoint/folder.hpp"
#include "storage/checkpoint/layer_writer.hpp"
#include "storage/checkpoint/state_file.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

/// Saves one table with no actors, as the only shard of its job.
struct SavedByHand {
  static constexpr const char* folder = "/ckpt";

  /// `meanwhile` runs between the calls of `LayerWriter::write_next`.
  void save(RowTable& table, const std::function<void()>& meanwhile = [] {}) {
    LockedFolder locked(disk, folder);
    wire::Generation generation;
    if (!locked.manifest().generations().empty()) generation = locked.manifest().generations(0);
    const std::uint64_t base = id_of(generation);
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
    for (writer.begin(table, {table.definition().name}, base); !writer.write_next(table);
         meanwhile())
      append(writer.drain());
    append(writer.finish());

    generation.clear_tables();
    *generation.add_tables()->mutable_definition() = to_wire(table.definition());
    generation.mutable_tables(0)->set_rows(writer.rows());
    generation.clear_state();
    if (!state.empty()) write_state(*generation.mutable_state(), layer);
    locked.publish(generation, 1);
  }

  void write_state(wire::Generation::State& entry, const wire::Generation::Layer& file) {
    *entry.mutable_file() = file;
    entry.add_parts()->set_name("dense");
    entry.mutable_parts(0)->set_size(state.size());
    StateWriter writer(disk, folder, entry);
    writer.append(0, 0, std::as_bytes(std::span(state)));
    entry.mutable_file()->set_size(writer.finish());
  }

  SimulatedDisk disk;
  std::string state;  ///< If not empty, it is saved as the part "dense".
};

}  // namespace shardwire
