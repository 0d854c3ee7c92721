#include "storage/checkpoint/folder.hpp"

#include <fnmatch.h>

#include <set>

#include "proto/failure.hpp"
#include "storage/checkpoint/layer.hpp"

namespace shardwire {
namespace {

using Sizes = std::map<std::string, std::uint64_t>;

constexpr const char* manifest_name = "manifest";
constexpr const char* draft_name = "manifest.draft";

bool is_layer(const std::string& name) {
  const char* pattern = "generation-+([0-9]).shard-+([0-9]).+([0-9a-f]).rows";
  return fnmatch(pattern, name.c_str(), FNM_EXTMATCH) == 0;
}

bool holds(const Sizes& files, std::size_t shard, const wire::Generation::Layer& layer) {
  const auto found = files.find(layer_path("", shard, layer));
  return found != files.end() && found->second == layer.size();
}

}  // namespace

Disk::Path manifest_path(const Disk::Path& folder) { return folder / manifest_name; }

// The id keeps a failed save, or a server that was declared dead, from overwriting a later save.
Disk::Path layer_path(const Disk::Path& folder, std::size_t shard,
                      const wire::Generation::Layer& layer) {
  return folder /
         fmt::format("generation-{}.shard-{}.{:016x}.rows", layer.generation(), shard, layer.id());
}

wire::Manifest read_manifest(Disk& disk, const Disk::Path& folder) {
  // A folder gets a manifest before any layer, so layers without one mean that it was lost.
  const auto is_ours = [](const auto& file) {
    return file.first == manifest_name || is_layer(file.first);
  };
  wire::Manifest manifest;
  if (std::ranges::none_of(disk.list(folder), is_ours)) return manifest;
  const Disk::Path path = manifest_path(folder);
  const Result<View<const char>> text = open_stream(disk, path).read_array<char>();
  about_file(path, text.status()).value();
  if (!parse_stored(text.value().span(), manifest)) {
    throw Error(about_file(path, {Code::damaged, "it cannot be parsed"}));
  }
  return manifest;
}

const wire::Generation& choose_generation(const wire::Manifest& manifest, const Disk::Path& folder,
                                          std::optional<std::uint64_t> number) {
  const auto& all = manifest.generations();
  if (all.empty()) fail(Code::not_found, "there is no checkpoint in {:?}", folder.native());
  if (!number) return *all.rbegin();
  const auto found = std::ranges::find(all, *number, &wire::Generation::number);
  if (found != all.end()) return *found;
  fail(Code::not_found, "{:?} has generations {} to {}, not {}", folder.native(),
       all.begin()->number(), all.rbegin()->number(), *number);
}

LockedFolder::LockedFolder(Disk& disk, Disk::Path folder)
    : disk_(disk), folder_(std::move(folder)) {
  disk_.make_folder(folder_);
  lock_ = disk_.lock(folder_ / "manifest.lock");
  try {
    sweep();
  } catch (const Error& error) {
    if (error.status().code() != Code::damaged) throw;
    fail(Code::damaged, "{}; restore it, or save to another folder", error.status().message());
  }
  if (manifest_.generations().empty()) write_manifest(manifest_);
}

wire::Generation LockedFolder::newest() const {
  if (manifest_.generations().empty()) return {};
  wire::Generation generation = *manifest_.generations().rbegin();
  const Sizes files = disk_.list(folder_);
  for (int shard = 0; shard < generation.shards_size(); ++shard) {
    auto& layers = *generation.mutable_shards(shard)->mutable_layers();
    if (!std::ranges::all_of(layers, [&](const auto& layer) { return holds(files, shard, layer); }))
      layers.Clear();
  }
  return generation;
}

void LockedFolder::publish(const wire::Generation& generation, int keep) {
  const Sizes files = disk_.list(folder_);
  for (int shard = 0; shard < generation.shards_size(); ++shard) {
    for (const wire::Generation::Layer& layer : generation.shards(shard).layers()) {
      if (holds(files, shard, layer)) continue;
      fail(Code::system_error, "cannot see the layer {:?}; do all servers share the folder?",
           layer_path(folder_, shard, layer).native());
    }
  }
  wire::Manifest manifest = manifest_;
  *manifest.add_generations() = generation;
  manifest.mutable_generations()->DeleteSubrange(
      0, std::max(manifest.generations_size() - std::max(keep, 1), 0));
  write_manifest(manifest);
}

// Rereads and syncs the manifest first, because a `publish` that failed may still have replaced it.
void LockedFolder::sweep() {
  manifest_ = read_manifest(disk_, folder_);
  disk_.sync_folder(folder_);
  std::set<std::string> listed;
  for (const wire::Generation& generation : manifest_.generations()) {
    for (int shard = 0; shard < generation.shards_size(); ++shard) {
      for (const wire::Generation::Layer& layer : generation.shards(shard).layers())
        listed.insert(layer_path("", shard, layer));
    }
  }
  for (const auto& [name, size] : disk_.list(folder_)) {
    if (name == draft_name || (is_layer(name) && !listed.contains(name)))
      disk_.remove(folder_ / name);
  }
}

void LockedFolder::write_manifest(const wire::Manifest& manifest) {
  WriteStream stream;
  stream.write_array<char>(manifest.SerializeAsString());
  const auto draft = disk_.create(folder_ / draft_name);
  draft->append(stream.finish().span());
  draft->sync();
  try {
    disk_.rename(folder_ / draft_name, manifest_path(folder_));
    disk_.sync_folder(folder_);
  } catch (const Error& error) {
    throw Error({error.status().code(), error.status().message(), !manifest.generations().empty()});
  }
}

}  // namespace shardwire
