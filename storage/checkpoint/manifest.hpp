// Choosing, adding and tagging a manifest's generations, without touching any file.
#pragma once

#include <shardwire/checkpoint.pb.h>

#include <filesystem>
#include <optional>
#include <set>

namespace shardwire {

/// Tells generations apart, even those of different folders that have the same number.
std::uint64_t id_of(const wire::Generation& generation);

/// The oldest format whose readers understand all of the manifest, and prune nothing that it needs.
std::uint64_t format_of(const wire::Manifest& manifest);

/// The generation that has `number` or `tag`, or by default the newest. Throws `not_found`.
const wire::Generation& choose_generation(const wire::Manifest& manifest,
                                          const std::filesystem::path& folder,
                                          std::optional<std::uint64_t> number,
                                          std::string_view tag = "");

/// Appends `generation`, and moves its tags to it. Then removes the generations that have no tag,
/// are not among the newest `keep`, and whose ids are not in `spared`.
void add_generation(wire::Manifest& manifest, const wire::Generation& generation, int keep,
                    const std::set<std::uint64_t>& spared);

void remove_tag(wire::Manifest& manifest, std::string_view tag);

/// The names of the tables that any generation holds.
std::set<std::string> table_names(const wire::Manifest& manifest);

}  // namespace shardwire
