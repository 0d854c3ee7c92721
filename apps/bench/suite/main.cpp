// The benchmarks that are not installed. `./run` has a command for each.
#include <CLI/CLI.hpp>

#include "../bench.hpp"
#include "suite.hpp"

namespace bench = shardwire::bench;

int main(int argc, char** argv) try {
  CLI::App app("Shardwire's benchmarks");
  app.require_subcommand(1);

  bench::Options table_calls;
  CLI::App& redis = *app.add_subcommand("redis", "Time table calls beside a bare socket and Redis");
  bench::add_flags(redis, table_calls);

  std::string transport;
  std::string rendezvous;
  std::vector<std::size_t> sizes;
  CLI::App& collectives =
      *app.add_subcommand("collectives", "Under mpirun, time collectives beside Open MPI and Gloo");
  collectives.add_option("transport", transport)->required()->check(CLI::IsMember({"tcp", "shm"}));
  collectives.add_option("folder", rendezvous, "An empty one, for Gloo")->required();
  collectives.add_option("bytes", sizes, "The sizes of the array")->required();

  std::string link;
  CLI::App& wire = *app.add_subcommand("wire", "As a job's workers, time bf16 beside float32");
  wire.add_option("link", link, "A label for the results");

  CLI::App& extensions = *app.add_subcommand("extensions", "Time a service, metrics and hooks");

  std::string keys_file;
  std::size_t batch = 0;
  CLI::App& pull = *app.add_subcommand("pull", "Time pulls for from_python.py");
  pull.add_option("keys", keys_file)->required()->check(CLI::ExistingFile);
  pull.add_option("batch", batch)->required()->check(CLI::PositiveNumber);

  bench::storage::Options disk;
  CLI::App& storage = *app.add_subcommand("storage", "Time tables in files, and checkpoints");
  storage.add_option("folder", disk.folder, "On the disk to measure. It needs 5 GiB")
      ->required()
      ->check(CLI::ExistingDirectory);
  storage.add_option("--only", disk.only, "One part")
      ->check(CLI::IsMember({"tables", "checkpoints", "serving"}));
  storage.add_option("--rounds", disk.rounds, "Of saving and loading")->check(CLI::PositiveNumber);
  storage.add_option("--shards", disk.shards, "Of the job")->check(CLI::PositiveNumber);

  CLI11_PARSE(app, argc, argv);
  if (redis.parsed()) bench::redis::run(table_calls);
  if (collectives.parsed()) bench::collectives::run(transport, rendezvous, sizes);
  if (wire.parsed()) bench::wire::run(link);
  if (extensions.parsed()) bench::extensions::run();
  if (pull.parsed()) bench::pull::run(keys_file, batch);
  if (storage.parsed()) bench::storage::run(disk);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "benchmarks: %s\n", error.what());
  return 1;
}
