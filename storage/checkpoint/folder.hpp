// A checkpoint's folder holds layers, state files, and a manifest that lists its generations. A
// save writes and syncs new files, and then replaces the manifest by a rename, which commits the
// generation atomically. The functions that take a `Disk` block, and throw `Error`.
#pragma once

#include "storage/checkpoint/disk.hpp"
#include "storage/checkpoint/manifest.hpp"

namespace shardwire {

/// A table that is spread over this many layers is saved in full, which bounds lookups and frees
/// old layers.
inline constexpr int max_layers = 32;
inline constexpr std::size_t max_blob_bytes = std::size_t{1} << 20U;
inline constexpr int max_kept_generations = 1000;

Disk::Path manifest_path(const Disk::Path& folder);
Disk::Path layer_path(const Disk::Path& folder, std::size_t shard,
                      const wire::Generation::Layer& layer);
Disk::Path state_path(const Disk::Path& folder, const wire::Generation::Layer& file);

/// The manifest is empty if no save has finished in `folder`.
wire::Manifest read_manifest(Disk& disk, const Disk::Path& folder);

/// A checkpoint folder that is locked for one save, or to change its tags.
class LockedFolder {
 public:
  /// Creates the folder if needed, locks it, and reads its manifest.
  LockedFolder(Disk& disk, Disk::Path folder);

  const Disk::Path& path() const { return folder_; }
  const wire::Manifest& manifest() const { return manifest_; }
  /// For each shard, the listed layers whose files exist with the right size, the oldest first.
  std::vector<wire::Generation::Shard> usable_layers() const;

  /// Commits `generation`, whose files must be synced, as `add_generation` describes.
  void publish(const wire::Generation& generation, int keep,
               const std::set<std::uint64_t>& spared = {});
  /// Replaces the manifest atomically.
  void write_manifest(wire::Manifest manifest);

  /// Removes the files that no generation lists: pruned ones, and those of failed saves.
  void sweep();

 private:
  Disk& disk_;
  Disk::Path folder_;
  std::shared_ptr<void> lock_;
  wire::Manifest manifest_;
};

}  // namespace shardwire
