#include <shardwire/checkpoint.hpp>

#include <fmt/format.h>

#include "commands.hpp"

namespace shardwire::command {
namespace {

constexpr std::size_t shown_blob_bytes = 200;

void describe(const Checkpoint& checkpoint) {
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
  for (const SavedTable& table : checkpoint.tables()) {
    fmt::print("  table {:?}: {} rows\n    {}\n", table.definition().name, table.count(),
               to_string(table.definition()));
  }
}

}  // namespace

int inspect(const std::string& folder, std::optional<std::uint64_t> generation, bool verify) {
  std::vector<std::uint64_t> numbers =
      generation ? std::vector{*generation} : Checkpoint::generations(folder).value();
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
