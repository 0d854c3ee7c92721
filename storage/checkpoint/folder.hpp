// A checkpoint's folder: a manifest that lists its generations, and their layers. A save writes
// and syncs new layers, and then replaces the manifest. That rename is the one moment at which a
// generation appears. All of this blocks, and throws `Error`.
#pragma once

#include <shardwire/checkpoint.pb.h>

#include <optional>

#include "storage/checkpoint/disk.hpp"

namespace shardwire {

/// After this many, a shard's next layer is whole. That bounds a lookup, and lets old ones go.
inline constexpr int max_layers = 32;
inline constexpr std::size_t max_blob_bytes = std::size_t{1} << 20U;
inline constexpr int max_kept_generations = 1000;

Disk::Path manifest_path(const Disk::Path& folder);
Disk::Path layer_path(const Disk::Path& folder, std::size_t shard,
                      const wire::Generation::Layer& layer);

/// Empty if no save has finished there.
wire::Manifest read_manifest(Disk& disk, const Disk::Path& folder);

/// The newest, unless one is named. Throws `not_found`.
const wire::Generation& choose_generation(const wire::Manifest& manifest, const Disk::Path& folder,
                                          std::optional<std::uint64_t> number);

/// A folder that one save has to itself.
class LockedFolder {
 public:
  /// Creates it if need be, and sweeps it.
  LockedFolder(Disk& disk, Disk::Path folder);

  /// Empty if there is none. A shard that has lost a file of it has no layers here.
  wire::Generation newest() const;

  /// Its layers must be synced. Keeps the newest `keep` generations.
  void publish(const wire::Generation& generation, int keep);

  /// Removes the layers that no generation lists: pruned ones, and those of failed saves.
  void sweep();

 private:
  void write_manifest(const wire::Manifest& manifest);

  Disk& disk_;
  Disk::Path folder_;
  std::shared_ptr<void> lock_;
  wire::Manifest manifest_;
};

}  // namespace shardwire
