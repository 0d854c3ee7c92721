#include "storage/checkpoint/manifest.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "proto/failure.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

bool needs_format_2(const wire::Generation& generation) {
  return generation.has_state() || !generation.tags().empty() || generation.skips_layers() ||
         !generation.owners().empty() ||
         std::ranges::any_of(generation.tables(), [](const wire::Generation::Table& table) {
           return table.lacks_optimizer_state() || !fits_format_1(table.definition());
         });
}

const wire::Generation& find_tag(const wire::Manifest& manifest,
                                 const std::filesystem::path& folder, std::string_view tag) {
  std::vector<std::string_view> others;
  for (const wire::Generation& generation : manifest.generations()) {
    if (std::ranges::count(generation.tags(), tag) != 0) return generation;
    others.insert(others.end(), generation.tags().begin(), generation.tags().end());
  }
  fail(Code::not_found, "{:?} has no tag {:?}; its tags are [{:?}]", folder.native(), tag,
       fmt::join(others, ", "));
}

}  // namespace

std::uint64_t id_of(const wire::Generation& generation) {
  if (generation.shards().empty() || generation.shards(0).layers().empty()) return 0;
  return generation.shards(0).layers().rbegin()->id();
}

std::uint64_t format_of(const wire::Manifest& manifest) {
  return std::ranges::any_of(manifest.generations(), needs_format_2) ? 2 : 1;
}

const wire::Generation& choose_generation(const wire::Manifest& manifest,
                                          const std::filesystem::path& folder,
                                          std::optional<std::uint64_t> number,
                                          std::string_view tag) {
  const auto& all = manifest.generations();
  if (all.empty()) fail(Code::not_found, "there is no checkpoint in {:?}", folder.native());
  if (!tag.empty()) return find_tag(manifest, folder, tag);
  if (!number) return *all.rbegin();
  const auto found = std::ranges::find(all, *number, &wire::Generation::number);
  if (found != all.end()) return *found;
  const std::uint64_t first = all.begin()->number();
  const std::uint64_t last = all.rbegin()->number();
  if (*number > first && *number < last)
    fail(Code::not_found, "generation {} of {:?} has been pruned", *number, folder.native());
  fail(Code::not_found, "{:?} has generations {} to {}, not {}", folder.native(), first, last,
       *number);
}

void add_generation(wire::Manifest& manifest, const wire::Generation& generation, int keep,
                    const std::set<std::uint64_t>& spared) {
  for (const std::string& tag : generation.tags()) remove_tag(manifest, tag);
  auto& all = *manifest.mutable_generations();
  *all.Add() = generation;
  const auto newest = all.end() - std::clamp(keep, 1, all.size());
  const auto may_go = [&](const wire::Generation& entry) {
    return entry.tags().empty() && !spared.contains(id_of(entry));
  };
  all.erase(std::remove_if(all.begin(), newest, may_go), newest);
}

void remove_tag(wire::Manifest& manifest, std::string_view tag) {
  for (wire::Generation& generation : *manifest.mutable_generations()) {
    auto& tags = *generation.mutable_tags();
    tags.erase(std::remove(tags.begin(), tags.end(), tag), tags.end());
  }
}

std::set<std::string> table_names(const wire::Manifest& manifest) {
  std::set<std::string> names;
  for (const wire::Generation& generation : manifest.generations()) {
    for (const wire::Generation::Table& table : generation.tables())
      names.insert(table.definition().name());
  }
  return names;
}

}  // namespace shardwire
