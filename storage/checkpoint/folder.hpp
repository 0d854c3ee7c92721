// A checkpoint's folder holds layers, and a manifest that lists its generations. A save writes and
// syncs new layers, and then replaces the manifest by a rename, which commits the generation
// atomically. The functions that take a `Disk` block, and throw `Error`.
#pragma once

#include <shardwire/checkpoint.pb.h>

#include <optional>

#include "storage/checkpoint/disk.hpp"

namespace shardwire {

/// After this many layers a shard writes a full one, which bounds lookups and frees old layers.
inline constexpr int max_layers = 32;
inline constexpr std::size_t max_blob_bytes = std::size_t{1} << 20U;
inline constexpr int max_kept_generations = 1000;

Disk::Path manifest_path(const Disk::Path& folder);
Disk::Path layer_path(const Disk::Path& folder, std::size_t shard,
                      const wire::Generation::Layer& layer);

/// The manifest is empty if no save has finished in `folder`.
wire::Manifest read_manifest(Disk& disk, const Disk::Path& folder);

/// Generation `number`, or by default the newest. Throws `not_found`.
const wire::Generation& choose_generation(const wire::Manifest& manifest, const Disk::Path& folder,
                                          std::optional<std::uint64_t> number);

/// A checkpoint folder that is locked for one save.
class LockedFolder {
 public:
  /// Creates the folder if needed, locks it, and calls `sweep`.
  LockedFolder(Disk& disk, Disk::Path folder);

  /// The newest generation, or an empty one. A shard that is missing a file is given no layers.
  wire::Generation newest() const;

  /// Commits `generation`, whose layers must be synced. Keeps the newest `keep` generations.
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
