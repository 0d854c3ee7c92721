// Compares table calls with the same work done with no framework, alternating within one run.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "workload.hpp"

namespace shardwire::bench {

struct Options {
  std::size_t rows = std::size_t{1} << 21U;
  std::vector<std::size_t> dims{16, 64};
  std::vector<std::string> ways{"tcp", "shm", "embedded"};
  std::string scheduler;
  std::size_t pairs = 15;
  double turn_seconds = 0.04;
  bool json = false;

  /// An optional third contender, such as Redis, that is timed only on pulls over TCP.
  std::string peer_name;
  std::function<std::unique_ptr<Contender>(TableShape)> make_peer;
};

/// Prints the results. Throws if a contender fails or gives wrong rows.
void run(const Options& options);

}  // namespace shardwire::bench
