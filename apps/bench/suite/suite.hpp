// The subcommands of the `benchmarks` program. Each prints its results, and throws on a failure.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "../table_calls.hpp"

namespace shardwire::bench {

namespace collectives {
/// `folder` must be empty. Gloo's ranks use it to find each other.
void run(const std::string& transport, const std::string& folder,
         const std::vector<std::size_t>& sizes_in_bytes);
}  // namespace collectives

namespace eviction {
/// Streams so many ids through tables of `rows` rows, and through exact caches of that size.
void run(std::uint64_t ids, std::uint64_t rows);
}  // namespace eviction

namespace extensions {
void run();
}  // namespace extensions

namespace policies {
void run(const std::string& way);
}  // namespace policies

namespace pull {
void run(const std::filesystem::path& keys_file, std::size_t batch);
}  // namespace pull

namespace redis {
void run(Options options);
}  // namespace redis

namespace storage {
struct Options {
  std::filesystem::path folder;
  std::string only;  ///< Empty for every part.
  int rounds = 7;
  int shards = 1;
};
void run(const Options& options);
}  // namespace storage

namespace wire {
/// `link` is only a label for the results.
void run(const std::string& link);
}  // namespace wire

}  // namespace shardwire::bench
