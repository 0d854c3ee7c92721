// The flags of `shardwire bench`.
#pragma once

#include <CLI/CLI.hpp>

#include "table_calls.hpp"

namespace shardwire::bench {

inline void add_flags(CLI::App& command, Options& options) {
  const auto usual_dims = CLI::IsMember({8, 16, 32, 64, 128, 256, 512, 1024});
  command.option_defaults()->always_capture_default();
  command.add_option("--rows", options.rows, "Rows in the table")
      ->check(CLI::Range(2 * max_batch, std::size_t{1} << 30U));
  command.add_option("--dim", options.dims, "Floats in a row")->check(usual_dims);
  command
      .add_option("--way", options.ways,
                  "Ways to reach the table. 'crowd' runs a job with more processes than cores, "
                  "and 'shards' ever more shards and workers, to fill this host's cores")
      ->check(CLI::IsMember({"tcp", "shm", "rdma", "embedded", "crowd", "shards"}));
  command.add_option("--scheduler", options.scheduler,
                     "Use the standing cluster at this address instead of a server on this host");
  command.add_option("--pairs", options.pairs, "Alternating timed turns for each workload")
      ->check(CLI::Range(1, 1000));
  command.add_option("--turn", options.turn_seconds, "Length of each timed turn, in seconds")
      ->check(CLI::Range(0.001, 60.0));
  command.add_flag("--json", options.json, "Print JSON instead of a table");
}

}  // namespace shardwire::bench
