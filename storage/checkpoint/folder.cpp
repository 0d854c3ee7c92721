#include "storage/checkpoint/folder.hpp"

#include <fnmatch.h>

#include <random>
#include <set>

#include "proto/failure.hpp"
#include "storage/checkpoint/checkpoint_file.hpp"

namespace shardwire {
namespace {

using Sizes = std::map<std::string, std::uint64_t>;

constexpr const char* manifest_name = "manifest";
constexpr const char* draft_name = "manifest.draft";

// Bounds the messages of a save. A table that needs an older layer is saved in full.
constexpr std::ptrdiff_t max_usable_layers = 256;

bool is_layer_or_state(const std::string& name) {
  const char* pattern = "generation-+([0-9]).@(shard-+([0-9]).+([0-9a-f]).rows|+([0-9a-f]).state)";
  return fnmatch(pattern, name.c_str(), FNM_EXTMATCH) == 0;
}

bool holds(const Sizes& files, const std::string& name, std::uint64_t size) {
  const auto found = files.find(name);
  return found != files.end() && found->second == size;
}

bool holds(const Sizes& files, std::size_t shard, const wire::Generation::Layer& layer) {
  return holds(files, layer_path("", shard, layer), layer.size());
}

std::pair<wire::Manifest, std::uint64_t> read_manifest_and_id(Disk& disk,
                                                              const Disk::Path& folder) {
  // A folder gets a manifest before any layer, so layers without one mean that it was lost.
  const auto is_ours = [](const auto& file) {
    return file.first == manifest_name || is_layer_or_state(file.first);
  };
  if (std::ranges::none_of(disk.list(folder), is_ours)) return {};
  const Disk::Path path = manifest_path(folder);
  ReadStream stream = open_stream(disk, path);
  const Result<View<const char>> text = stream.read_array<char>();
  about_file(path, text.status()).value();
  wire::Manifest manifest;
  if (!parse_stored(text.value().span(), manifest)) {
    throw Error(about_file(path, {Code::damaged, "it cannot be parsed"}));
  }
  return {std::move(manifest), stream.id()};
}

}  // namespace

Disk::Path manifest_path(const Disk::Path& folder) { return folder / manifest_name; }

// The id keeps a failed save, or a server that was declared dead, from overwriting a later save.
Disk::Path layer_path(const Disk::Path& folder, std::size_t shard,
                      const wire::Generation::Layer& layer) {
  return folder /
         fmt::format("generation-{}.shard-{}.{:016x}.rows", layer.generation(), shard, layer.id());
}

Disk::Path state_path(const Disk::Path& folder, const wire::Generation::Layer& file) {
  return folder / fmt::format("generation-{}.{:016x}.state", file.generation(), file.id());
}

wire::Manifest read_manifest(Disk& disk, const Disk::Path& folder) {
  return read_manifest_and_id(disk, folder).first;
}

LockedFolder::LockedFolder(Disk& disk, Disk::Path folder, Purpose purpose)
    : disk_(disk), folder_(std::move(folder)) {
  disk_.make_folder(folder_);
  version_ = disk_.version_of(manifest_path(folder_));
  if (!version_) lock_ = disk_.lock(folder_ / "manifest.lock");
  try {
    std::tie(manifest_, manifest_id_) = read_manifest_and_id(disk_, folder_);
  } catch (const Error& error) {
    if (error.status().code() != Code::damaged) throw;
    fail(Code::damaged, "{}; restore it, or save to another folder", error.status().message());
  }
  if (version_ && purpose == Purpose::save)
    take_over();
  else if (manifest_.generations().empty())
    replace_manifest(manifest_, false);
}

void LockedFolder::take_over() {
  std::random_device random;
  manifest_id_ = std::uniform_int_distribution<std::uint64_t>(1)(random);
  replace_manifest(manifest_, false);
}

// The version is taken first, so that it is never newer than the contents.
void LockedFolder::reread_manifest() {
  std::unique_ptr<Disk::Version> version = disk_.version_of(manifest_path(folder_));
  auto [manifest, id] = read_manifest_and_id(disk_, folder_);
  if (version && id != manifest_id_)
    fail(Code::busy, "a later save has taken over {:?}", folder_.native());
  version_ = std::move(version);
  manifest_ = std::move(manifest);
}

std::vector<wire::Generation::Shard> LockedFolder::usable_layers() const {
  const Sizes files = disk_.list(folder_);
  std::vector<std::map<std::uint64_t, wire::Generation::Layer>> by_number;
  for (const wire::Generation& generation : manifest_.generations()) {
    by_number.resize(std::max<std::size_t>(by_number.size(), generation.shards_size()));
    for (int shard = 0; shard < generation.shards_size(); ++shard) {
      for (const wire::Generation::Layer& layer : generation.shards(shard).layers()) {
        if (holds(files, shard, layer)) by_number[shard][layer.generation()] = layer;
      }
    }
  }
  std::vector<wire::Generation::Shard> shards(by_number.size());
  for (std::size_t shard = 0; shard < shards.size(); ++shard) {
    const auto& all = by_number[shard];
    for (auto it = std::prev(all.end(), std::min(std::ssize(all), max_usable_layers));
         it != all.end(); ++it)
      *shards[shard].add_layers() = it->second;
  }
  return shards;
}

void LockedFolder::publish(const wire::Generation& generation, int keep,
                           const std::set<std::uint64_t>& spared) {
  const Sizes files = disk_.list(folder_);
  if (version_) reread_manifest();
  for (int shard = 0; shard < generation.shards_size(); ++shard) {
    for (const wire::Generation::Layer& layer : generation.shards(shard).layers()) {
      if (holds(files, shard, layer)) continue;
      fail(Code::system_error, "cannot see the layer {:?}; do all servers share the folder?",
           layer_path(folder_, shard, layer).native());
    }
  }
  const wire::Generation::Layer& state = generation.state().file();
  if (generation.has_state() && !holds(files, state_path("", state), state.size()))
    fail(Code::system_error, "{:?} was removed during the save",
         state_path(folder_, state).native());
  wire::Manifest manifest = manifest_;
  add_generation(manifest, generation, keep, spared);
  write_manifest(std::move(manifest));
}

// Rereads and syncs the manifest, because a `publish` that failed may still have replaced it. The
// files are listed before that, so none of them belongs to a save that takes the folder over.
void LockedFolder::sweep() {
  const Sizes files = disk_.list(folder_);
  reread_manifest();
  // A write that failed may still be on its way to the store, and would list removed files.
  if (version_ && std::exchange(has_failed_write_, false)) take_over();
  disk_.sync_folder(folder_);
  std::set<std::string> listed;
  for (const wire::Generation& generation : manifest_.generations()) {
    if (generation.has_state()) listed.insert(state_path("", generation.state().file()));
    for (int shard = 0; shard < generation.shards_size(); ++shard) {
      for (const wire::Generation::Layer& layer : generation.shards(shard).layers())
        listed.insert(layer_path("", shard, layer));
    }
  }
  for (const auto& [name, size] : files) {
    if (name == draft_name || (is_layer_or_state(name) && !listed.contains(name)))
      disk_.remove(folder_ / name);
  }
}

void LockedFolder::write_manifest(wire::Manifest manifest) {
  replace_manifest(manifest, !manifest.generations().empty());
  manifest_ = std::move(manifest);
}

void LockedFolder::replace_manifest(const wire::Manifest& manifest, bool is_a_change) {
  WriteStream stream(manifest_id_, format_of(manifest));
  stream.write_array<char>(manifest.SerializeAsString());
  const Bytes bytes = stream.finish();
  if (!version_) {
    const auto draft = disk_.create(folder_ / draft_name);
    draft->append(bytes.span());
    draft->sync();
  }
  try {
    if (version_) return version_->replace(bytes.span());
    disk_.rename(folder_ / draft_name, manifest_path(folder_));
    disk_.sync_folder(folder_);
  } catch (const Error& error) {
    has_failed_write_ = true;
    throw Error({error.status().code(), error.status().message(), is_a_change});
  }
}

}  // namespace shardwire
