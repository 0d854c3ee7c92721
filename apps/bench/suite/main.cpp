// The benchmarks that are not installed. `./run` has a command for each.
#include <CLI/CLI.hpp>

#include "../bench.hpp"
#include "suite.hpp"

namespace bench = shardwire::bench;

int main(int argc, char** argv) try {
  CLI::App app("Shardwire's benchmarks");
  app.require_subcommand(1);

  bench::Options table_calls;
  CLI::App& redis = *app.add_subcommand("redis", "Compare table calls with a socket and Redis");
  bench::add_flags(redis, table_calls);

  std::string transport;
  std::string rendezvous;
  std::vector<std::size_t> sizes;
  CLI::App& collectives =
      *app.add_subcommand("collectives", "Compare with Open MPI and Gloo (run under mpirun)");
  collectives.add_option("transport", transport)->required()->check(CLI::IsMember({"tcp", "shm"}));
  collectives.add_option("folder", rendezvous, "An empty folder for Gloo's rendezvous")->required();
  collectives.add_option("bytes", sizes, "Array sizes to time, in bytes")->required();

  std::string link;
  CLI::App& wire =
      *app.add_subcommand("wire", "Compare bf16 with float32 (run as a job's workers)");
  wire.add_option("link", link, "A label for the results");

  CLI::App& extensions = *app.add_subcommand("extensions", "Time a service, metrics and hooks");

  std::string way = "shm";
  CLI::App& policies = *app.add_subcommand("policies", "Time admission, eviction and 16-bit rows");
  policies.add_option("way", way)->check(CLI::IsMember({"embedded", "shm", "tcp"}));

  std::uint64_t ids = 500'000'000;
  std::uint64_t rows = 2'000'000;
  CLI::App& eviction = *app.add_subcommand("eviction", "Compare hit rates with exact LRU and LFU");
  eviction.add_option("--ids", ids)->check(CLI::PositiveNumber);
  eviction.add_option("--rows", rows, "The table's limit")->check(CLI::PositiveNumber);

  std::string keys_file;
  std::size_t batch = 0;
  CLI::App& pull = *app.add_subcommand("pull", "Time pulls for from_python.py");
  pull.add_option("keys", keys_file)->required()->check(CLI::ExistingFile);
  pull.add_option("batch", batch)->required()->check(CLI::PositiveNumber);

  bench::storage::Options disk;
  CLI::App& storage = *app.add_subcommand("storage", "Time tables in files, and checkpoints");
  storage.add_option("folder", disk.folder, "A folder on the disk to measure, with 5 GiB free")
      ->required()
      ->check(CLI::ExistingDirectory);
  storage.add_option("--only", disk.only, "Run only this part")
      ->check(CLI::IsMember({"tables", "checkpoints", "serving"}));
  storage.add_option("--rounds", disk.rounds, "Save and load rounds")->check(CLI::PositiveNumber);
  storage.add_option("--shards", disk.shards, "Number of shards")->check(CLI::PositiveNumber);

  CLI11_PARSE(app, argc, argv);
  if (redis.parsed()) bench::redis::run(table_calls);
  if (collectives.parsed()) bench::collectives::run(transport, rendezvous, sizes);
  if (wire.parsed()) bench::wire::run(link);
  if (extensions.parsed()) bench::extensions::run();
  if (policies.parsed()) bench::policies::run(way);
  if (eviction.parsed()) bench::eviction::run(ids, rows);
  if (pull.parsed()) bench::pull::run(keys_file, batch);
  if (storage.parsed()) bench::storage::run(disk);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "benchmarks: %s\n", error.what());
  return 1;
}
