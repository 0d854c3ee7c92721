#include "storage/checkpoint/disk.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <cstdio>

#include "proto/failure.hpp"
#include "storage/checkpoint/s3/store.hpp"
#include "storage/checkpoint/s3/url.hpp"
#include "storage/memory/files.hpp"

namespace shardwire {
namespace {

void throw_unless(bool succeeded, std::string_view verb, const Disk::Path& file) {
  if (!succeeded) throw Error(file_failure(verb, file));
}

Descriptor open_or_throw(const Disk::Path& file, int flags) {
  Descriptor opened(open(file.c_str(), flags | O_CLOEXEC, 0666));
  throw_unless(static_cast<bool>(opened), "open", file);
  return opened;
}

class RealFile final : public Disk::File {
 public:
  explicit RealFile(Disk::Path path)
      : path_(std::move(path)), file_(open_or_throw(path_, O_WRONLY | O_CREAT | O_TRUNC)) {}

  void append(std::span<const std::byte> bytes) override {
    size_ += bytes.size();
    within(fmt::format("cannot write {:?}", path_.native()), check_file_size(size_)).value();
    while (!bytes.empty()) {
      const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
      throw_unless(written >= 0 || errno == EINTR, "write", path_);
      bytes = bytes.subspan(std::max<ssize_t>(written, 0));
    }
    // Start writeback now, so that `sync` has less to wait for.
    sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }

  void sync() override { throw_unless(fsync(file_.get()) == 0, "sync", path_); }

 private:
  Disk::Path path_;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

class LocalDisk final : public Disk {
 public:
  void make_folder(const Path& folder) override {
    const auto exists_now = [&] { return mkdir(folder.c_str(), 0777) == 0 || errno == EEXIST; };
    if (!exists_now()) {
      throw_unless(errno == ENOENT && folder.has_parent_path(), "create", folder);
      make_folder(folder.parent_path());
      throw_unless(exists_now(), "create", folder);
    }
    // Sync the parent even if the folder existed, because its creator may not have.
    if (access((folder / "..").c_str(), R_OK) == 0) sync_folder(folder / "..");
  }

  void sync_folder(const Path& folder) override {
    const Descriptor opened = open_or_throw(folder, O_RDONLY | O_DIRECTORY);
    if (fsync(opened.get()) == 0) return;
    // Some network and FUSE file systems cannot sync a folder, which is no reason to refuse a save.
    throw_unless(errno == EINVAL || errno == EOPNOTSUPP || errno == ENOSYS, "sync", folder);
  }

  std::map<std::string, std::uint64_t> list(const Path& folder) override {
    std::map<std::string, std::uint64_t> sizes;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
      struct stat status{};
      const bool exists = stat(entry.path().c_str(), &status) == 0;
      throw_unless(exists || errno == ENOENT, "stat", entry.path());
      if (exists && S_ISREG(status.st_mode)) sizes[entry.path().filename()] = status.st_size;
    }
    if (error && error.value() != ENOENT) throw Error(file_failure("list", folder, error.value()));
    return sizes;
  }

  std::shared_ptr<void> lock(const Path& file) override {
    const auto opened = std::make_shared<Descriptor>(open_or_throw(file, O_RDWR | O_CREAT));
    if (flock(opened->get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno == EWOULDBLOCK)
        fail(Code::busy, "another job, or a frozen server, holds the lock {:?}", file.native());
      // Some cluster file systems have no locks, which is no reason to refuse a save.
      throw_unless(errno == ENOSYS || errno == EOPNOTSUPP || errno == ENOLCK, "lock", file);
    }
    // Closing is not enough, because a forked child may share the descriptor.
    return {opened.get(), [opened](void*) { flock(opened->get(), LOCK_UN); }};
  }

  std::unique_ptr<File> create(const Path& file) override {
    return std::make_unique<RealFile>(file);
  }

  void rename(const Path& from, const Path& to) override {
    throw_unless(std::rename(from.c_str(), to.c_str()) == 0, "replace", to);
  }

  void remove(const Path& file) override {
    throw_unless(unlink(file.c_str()) == 0 || errno == ENOENT, "remove", file);
  }

  Bytes map(const Path& file) override { return map_file(file).value(); }
};

class RealDisk final : public Disk {
 public:
  void make_folder(const Path& folder) override { disk_of(folder).make_folder(folder); }
  void sync_folder(const Path& folder) override { disk_of(folder).sync_folder(folder); }
  std::map<std::string, std::uint64_t> list(const Path& folder) override {
    return disk_of(folder).list(folder);
  }
  std::shared_ptr<void> lock(const Path& file) override { return disk_of(file).lock(file); }
  std::unique_ptr<Version> version_of(const Path& file) override {
    return disk_of(file).version_of(file);
  }
  std::unique_ptr<File> create(const Path& file) override { return disk_of(file).create(file); }
  void rename(const Path& from, const Path& to) override { disk_of(to).rename(from, to); }
  void remove(const Path& file) override { disk_of(file).remove(file); }
  Bytes map(const Path& file) override { return disk_of(file).map(file); }

 private:
  Disk& disk_of(const Path& path) { return s3::parse_url(path) ? *store_ : local_; }

  LocalDisk local_;
  std::unique_ptr<Disk> store_ = s3::make_store();
};

}  // namespace

std::shared_ptr<Disk> real_disk() { return std::make_shared<RealDisk>(); }

Disk::Path resolve_folder(const Disk::Path& folder) {
  if (folder.empty() || folder.native().size() > PATH_MAX ||
      folder.native().find('\0') != std::string::npos) {
    fail(Code::invalid_argument, "the path is not a valid name of a folder");
  }
  if (const std::optional<s3::Url> url = s3::parse_url(folder)) return url->text();
  std::error_code error;
  Disk::Path absolute = std::filesystem::absolute(folder, error);
  if (error) throw Error(system_failure("cannot find the working directory", error.value()));
  return absolute;
}

}  // namespace shardwire
