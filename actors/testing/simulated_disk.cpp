#include "actors/testing/simulated_disk.hpp"

#include "proto/failure.hpp"
#include "storage/memory/files.hpp"

namespace shardwire {
namespace {

bool lies_in(const Disk::Path& file, const Disk::Path& folder) {
  return file == folder / file.filename();
}

}  // namespace

class SimulatedDisk::OpenFile final : public File {
 public:
  OpenFile(SimulatedDisk& disk, Path path, std::shared_ptr<Content> content)
      : disk_(disk), path_(std::move(path)), content_(std::move(content)) {}

  void append(std::span<const std::byte> bytes) override {
    const std::scoped_lock lock(disk_.mutex_);
    const auto middle = bytes.begin() + static_cast<std::ptrdiff_t>(bytes.size() / 2);
    content_->bytes.insert(content_->bytes.end(), bytes.begin(), middle);
    disk_.step("write", path_);
    content_->bytes.insert(content_->bytes.end(), middle, bytes.end());
  }

  void sync() override {
    const std::scoped_lock lock(disk_.mutex_);
    disk_.step("sync", path_);
    content_->synced = content_->bytes.size();
  }

 private:
  SimulatedDisk& disk_;
  Path path_;
  std::shared_ptr<Content> content_;
};

std::shared_ptr<SimulatedDisk> SimulatedDisk::after_power_cut(
    const std::function<std::uint64_t()>& random) const {
  const std::scoped_lock lock(mutex_);
  std::set<Path> paths;
  for (const Names* names : {&names_, &synced_names_}) {
    for (const auto& [path, content] : *names) paths.insert(path);
  }
  auto disk = std::make_shared<SimulatedDisk>();
  for (const Path& path : paths) {
    const Names& names = random() % 2 == 0 ? names_ : synced_names_;
    const auto found = names.find(path);
    if (found == names.end()) continue;
    Content content = *found->second;
    content.synced += random() % (content.bytes.size() - content.synced + 1);
    content.bytes.resize(content.synced);
    disk->names_[path] = std::make_shared<Content>(std::move(content));
  }
  disk->synced_names_ = disk->names_;
  return disk;
}

void SimulatedDisk::step(std::string_view verb, const Path& file) const {
  if (const int error = fault ? fault() : 0; error != 0)
    throw Error(file_failure(verb, file, error));
}

void SimulatedDisk::make_folder(const Path& folder) {
  const std::scoped_lock lock(mutex_);
  step("create", folder);
}

void SimulatedDisk::sync_folder(const Path& folder) {
  const std::scoped_lock lock(mutex_);
  step("sync", folder);
  if (!can_sync_folders) return;
  std::erase_if(synced_names_, [&](const auto& entry) { return lies_in(entry.first, folder); });
  for (const auto& [path, content] : names_) {
    if (lies_in(path, folder)) synced_names_[path] = content;
  }
}

std::map<std::string, std::uint64_t> SimulatedDisk::list(const Path& folder) {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, std::uint64_t> sizes;
  for (const auto& [path, content] : names_) {
    if (lies_in(path, folder)) sizes[path.filename()] = content->bytes.size();
  }
  return sizes;
}

std::shared_ptr<void> SimulatedDisk::lock(const Path& file) {
  const std::scoped_lock lock(mutex_);
  if (!locks_[file].expired()) fail(Code::busy, "another job holds {:?}", file.native());
  auto held = std::make_shared<bool>();
  locks_[file] = held;
  return held;
}

std::unique_ptr<Disk::File> SimulatedDisk::create(const Path& file) {
  const std::scoped_lock lock(mutex_);
  step("open", file);
  return std::make_unique<OpenFile>(*this, file, names_[file] = std::make_shared<Content>());
}

void SimulatedDisk::rename(const Path& from, const Path& to) {
  const std::scoped_lock lock(mutex_);
  step("replace", to);
  const auto moved = names_.extract(from);
  if (!moved) throw Error(file_failure("replace", to, ENOENT));
  names_[to] = moved.mapped();
}

void SimulatedDisk::remove(const Path& file) {
  const std::scoped_lock lock(mutex_);
  step("remove", file);
  names_.erase(file);
}

Bytes SimulatedDisk::map(const Path& file) {
  const std::scoped_lock lock(mutex_);
  const auto found = names_.find(file);
  if (found == names_.end()) fail(Code::not_found, "{:?} is missing", file.native());
  return copy_of(found->second->bytes);
}

}  // namespace shardwire
