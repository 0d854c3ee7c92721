#pragma once

#include <shardwire/resource.hpp>

#include <map>
#include <string>

namespace shardwire {

/// All that checkpoints ask of a file system. Calls block, throw `Error` with the file's name, and
/// may come from any thread.
class Disk {
 public:
  using Path = std::filesystem::path;

  class File {
   public:
    virtual ~File() = default;
    virtual void append(std::span<const std::byte> bytes) = 0;
    /// Makes its bytes last through a power cut. Its name takes a `sync_folder`.
    virtual void sync() = 0;
  };

  virtual ~Disk() = default;

  /// With its parents, and so that it lasts. It may exist.
  virtual void make_folder(const Path& folder) = 0;
  /// Does nothing on a file system that cannot sync a folder.
  virtual void sync_folder(const Path& folder) = 0;
  /// Its files' names and sizes. Empty if there is no such folder.
  virtual std::map<std::string, std::uint64_t> list(const Path& folder) = 0;

  /// Held until the result is destroyed or the process ends. Throws `busy` if another holds it.
  virtual std::shared_ptr<void> lock(const Path& file) = 0;

  /// Starts it afresh if it exists.
  virtual std::unique_ptr<File> create(const Path& file) = 0;
  virtual void rename(const Path& from, const Path& to) = 0;
  /// It may be missing.
  virtual void remove(const Path& file) = 0;
  /// Throws `not_found` if it is missing.
  virtual Bytes map(const Path& file) = 0;
};

std::shared_ptr<Disk> real_disk();

}  // namespace shardwire
