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

  /// A file of an object store, as it was at one moment. It may have been missing.
  class Version {
   public:
    virtual ~Version() = default;
    /// Replaces the file atomically and durably, and then stands for the new contents. Throws
    /// `busy` if the file has changed since this version.
    virtual void replace(std::span<const std::byte> bytes) = 0;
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
  /// What an object store offers in place of `lock` and `rename`. Null in a file system.
  virtual std::unique_ptr<Version> version_of(const Path& /*file*/) { return nullptr; }

  /// Truncates the file if it exists.
  virtual std::unique_ptr<File> create(const Path& file) = 0;
  virtual void rename(const Path& from, const Path& to) = 0;
  /// A missing file is not an error.
  virtual void remove(const Path& file) = 0;
  /// Throws `not_found` if the file is missing.
  virtual Bytes map(const Path& file) = 0;
};

/// The file system, and S3 for the paths that are URLs.
std::shared_ptr<Disk> real_disk();

/// A name for a user's folder that means the same in every process: an absolute path, or
/// `s3://BUCKET/PREFIX`. Throws `invalid_argument` for a bad name, or for another kind of URL.
Disk::Path resolve_folder(const Disk::Path& folder);

}  // namespace shardwire
