// A checkpoint's folder holds layers, state files, and a manifest that lists its generations. A
// save writes and syncs new files, and then replaces the manifest by a rename, which commits the
// generation atomically. The functions that take a `Disk` block, and throw `Error`.
//
// An object store has no locks and no renames. There a save begins by rewriting the manifest under
// a random id, which takes the folder over from any earlier save, dead or alive. It commits and
// sweeps only while the manifest has that id, and every write of the manifest is conditional on the
// version that was read.
#pragma once

#include "storage/checkpoint/disk.hpp"
#include "storage/checkpoint/manifest.hpp"

namespace shardwire {

/// A table that is spread over this many layers is saved in full, which bounds lookups and frees
/// old layers.
inline constexpr int max_layers = 32;
inline constexpr std::size_t max_blob_bytes = std::size_t{1} << 20U;
inline constexpr int max_kept_generations = 1000;

/// A folder of their own keeps automatic checkpoints from pruning a trainer's, or passing for them.
inline Disk::Path automatic_path(const Disk::Path& folder) { return folder / "automatic"; }
Disk::Path manifest_path(const Disk::Path& folder);
Disk::Path layer_path(const Disk::Path& folder, std::size_t shard,
                      const wire::Generation::Layer& layer);
Disk::Path state_path(const Disk::Path& folder, const wire::Generation::Layer& file);

/// The manifest is empty if no save has finished in `folder`.
wire::Manifest read_manifest(Disk& disk, const Disk::Path& folder);

/// A checkpoint folder that is locked for one save, or to change its tags.
class LockedFolder {
 public:
  /// In an object store, a change of tags does not take the folder over, so a save can go on.
  enum class Purpose : std::uint8_t { save, tag };

  /// Creates the folder if needed, locks it, and reads its manifest.
  LockedFolder(Disk& disk, Disk::Path folder, Purpose purpose = Purpose::save);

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
  /// Throws `busy` if another save has taken the folder over.
  void reread_manifest();
  /// Gives the manifest a new id, after which no earlier write of it can succeed.
  void take_over();
  void replace_manifest(const wire::Manifest& manifest, bool is_a_change);

  Disk& disk_;
  Disk::Path folder_;
  std::shared_ptr<void> lock_;
  std::unique_ptr<Disk::Version> version_;  // The manifest's, in an object store.
  std::uint64_t manifest_id_ = 0;
  bool has_failed_write_ = false;
  wire::Manifest manifest_;
};

}  // namespace shardwire
