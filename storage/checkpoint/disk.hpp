#pragma once

#include <shardwire/resource.hpp>

#include <map>
#include <string>

namespace shardwire {

/// The file system operations that checkpoints need, so that tests can simulate them. Calls block,
/// throw `Error` with the file's name, and may come from any thread.
class Disk {
 public:
  using Path = std::filesystem::path;

  class File {
   public:
    virtual ~File() = default;
    virtual void append(std::span<const std::byte> bytes) = 0;
    /// Makes the contents durable. The directory entry also needs a `sync_folder`.
    virtual void sync() = 0;
  };

  virtual ~Disk() = default;

  /// Durably creates `folder` and its parents, unless they exist.
  virtual void make_folder(const Path& folder) = 0;
  /// Does nothing on a file system that cannot sync a folder.
  virtual void sync_folder(const Path& folder) = 0;
  /// The names and sizes of the files in `folder`. Empty if there is no such folder.
  virtual std::map<std::string, std::uint64_t> list(const Path& folder) = 0;

  /// Locks `file` until the result is destroyed or the process ends. Throws `busy` if it is locked.
  virtual std::shared_ptr<void> lock(const Path& file) = 0;

  /// Truncates the file if it exists.
  virtual std::unique_ptr<File> create(const Path& file) = 0;
  virtual void rename(const Path& from, const Path& to) = 0;
  /// A missing file is not an error.
  virtual void remove(const Path& file) = 0;
  /// Throws `not_found` if the file is missing.
  virtual Bytes map(const Path& file) = 0;
};

std::shared_ptr<Disk> real_disk();

}  // namespace shardwire
