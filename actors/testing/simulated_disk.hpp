#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <vector>

#include "storage/checkpoint/disk.hpp"

namespace shardwire {

/// Files in memory, on a disk that can fail at any step, and that loses what was not synced.
class SimulatedDisk final : public Disk {
 public:
  /// Called for each change or sync. Returning an `errno` value fails that step, and leaves a write
  /// half done.
  std::function<int()> fault;
  /// If false, `sync_folder` does nothing, as on some network and FUSE file systems.
  bool can_sync_folders = true;

  /// Returns the disk as a power cut would leave it now. `random` decides how much of each file's
  /// unsynced tail survives, and which unsynced changes to folders survive.
  std::shared_ptr<SimulatedDisk> after_power_cut(
      const std::function<std::uint64_t()>& random) const;

  void make_folder(const Path& folder) override;
  void sync_folder(const Path& folder) override;
  std::map<std::string, std::uint64_t> list(const Path& folder) override;
  std::shared_ptr<void> lock(const Path& file) override;
  std::unique_ptr<File> create(const Path& file) override;
  void rename(const Path& from, const Path& to) override;
  void remove(const Path& file) override;
  Bytes map(const Path& file) override;

 private:
  class OpenFile;

  struct Content {
    std::vector<std::byte> bytes;
    std::size_t synced = 0;
  };
  using Names = std::map<Path, std::shared_ptr<Content>>;

  void step(std::string_view verb, const Path& file) const;

  mutable std::recursive_mutex mutex_;  // Recursive, because `fault` may call `after_power_cut`.
  Names names_;
  Names synced_names_;
  std::map<Path, std::weak_ptr<void>> locks_;
};

}  // namespace shardwire
