#include <shardwire/checkpoint.hpp>

#include <fmt/format.h>

#include "commands.hpp"

namespace shardwire::command {
namespace {

constexpr std::size_t shown_blob_bytes = 200;

void describe(const RowCounts& counts) {
  fmt::print("    {} admissions, {} refusals, {} evictions", counts.admissions, counts.refusals,
             counts.evictions);
  if (counts.lookups != 0)
    fmt::print(", and a hit rate of {:.1f}%",
               100 * static_cast<double>(counts.hits) / static_cast<double>(counts.lookups));
  fmt::print("\n");
}

void describe(const Checkpoint& checkpoint) {
  if (!checkpoint.tags().empty()) fmt::print("  tags: {:?}\n", fmt::join(checkpoint.tags(), ", "));
  std::uint64_t bytes = 0;
  std::uint64_t own_bytes = 0;
  const std::vector<Checkpoint::File> files = checkpoint.files();
  for (const Checkpoint::File& file : files) {
    bytes += file.size;
    if (file.generation == checkpoint.generation()) own_bytes += file.size;
  }
  fmt::print("  files: {}, of {} bytes", files.size(), bytes);
  if (own_bytes != bytes) fmt::print(", of which this save wrote {}", own_bytes);
  const std::string_view blob = checkpoint.blob();
  fmt::print("\n  blob: {:?}", blob.substr(0, shown_blob_bytes));
  if (blob.size() > shown_blob_bytes)
    fmt::print(" and {} bytes more", blob.size() - shown_blob_bytes);
  fmt::print("\n");
  for (const auto& [name, size] : checkpoint.state_sizes())
    fmt::print("  state {:?}: {} bytes\n", name, size);
  for (const SavedTable& table : checkpoint.tables()) {
    fmt::print("  table {:?}: {} rows{}\n    {}\n", table.definition().name, table.count(),
               table.lacks_optimizer_state() ? ", without optimizer state" : "",
               to_string(table.definition()));
    if (table.definition().admit || table.definition().evict) describe(table.row_counts());
  }
}

}  // namespace

int inspect(const GenerationChoice& choice, bool verify) {
  const std::string& folder = choice.folder;
  const auto generation = choice.tag ? choice.open().generation() : choice.generation;
  std::vector<std::uint64_t> numbers =
      generation ? std::vector{*generation} : Checkpoint::generations(folder).value();
  if (numbers.empty() && Checkpoint::open(folder + "/automatic").ok())
    throw Error(
        {Code::not_found, fmt::format("{:?} has only automatic checkpoints, so inspect {:?}",
                                      folder, folder + "/automatic")});
  if (numbers.empty()) numbers.push_back(Checkpoint::open(folder).value().generation());
  int exit_status = 0;
  for (const std::uint64_t number : numbers) {
    const Result<Checkpoint> checkpoint = Checkpoint::open(folder, number);
    // A concurrent save may have deleted this generation since it was listed.
    if (!generation && checkpoint.status().code() == Code::not_found) continue;
    fmt::print("generation {}\n", number);
    if (checkpoint.ok()) describe(checkpoint.value());
    std::fflush(stdout);
    const Status status =
        checkpoint.ok() && verify ? checkpoint.value().verify() : checkpoint.status();
    if (!status.ok()) {
      fmt::print(stderr, "shardwire: {}\n", to_string(status));
      exit_status = 1;
    } else if (verify) {
      fmt::print("  every page matches its checksum\n");
    }
  }
  return exit_status;
}

}  // namespace shardwire::command
