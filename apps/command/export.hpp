#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace shardwire::command {

/// Writes a saved table's keys, in rising order, and its rows. `output`'s extension picks the
/// format. Returns the exit status, or throws.
int export_table(const std::string& folder, std::optional<std::uint64_t> generation,
                 const std::string& name, const std::filesystem::path& output);

}  // namespace shardwire::command
