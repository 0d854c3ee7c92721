#pragma once

#include <shardwire/testing/harness.hpp>

#include <random>

#include "history.hpp"

namespace simulation {

/// A job that trains through faults which outlast `dead-after`, or need several nodes to fail in a
/// certain order. Independent short faults, as `simulate.cpp` picks them, almost never add up to
/// one of these. The seed picks the faults, their order and their timing.
class Outages {
 public:
  explicit Outages(std::uint64_t seed);

  sw::Harness& job() { return job_; }
  /// Throws if a guarantee is broken.
  void run();

 private:
  using Duration = sw::Harness::Duration;

  struct Tables {
    sw::Table synchronous;
    sw::Table asynchronous;
  };

  int pick(int count) { return static_cast<int>(random_() % count); }
  sw::Extensions extensions();
  Tables open(int rank);
  void run_for(Duration time);
  void await(const std::vector<sw::Rpc>& calls, Duration limit, const char* description);
  bool check_turn();

  void train();
  void read_during_step(const sw::Rpc& step, int rank);
  void check_rows(int rank);
  void lose_packets();
  void thaw_a_dead_worker();
  void replace_worker(int rank);

  std::mt19937_64 random_;
  int servers_;
  int shards_per_server_;
  int workers_;
  std::size_t rows_in_turn_ = 0;  // Synchronous rows updated since the last event.
  std::size_t rows_in_step_ = 0;
  std::uint64_t last_step_number_ = 0;  // The step last passed to the asynchronous optimizer.
  int dead_workers_calls_ = 0;          // Service calls from dead workers that were handled.
  sw::Harness job_;
  std::vector<sw::Key> keys_;  // All on one shard, which is on `server_`.
  std::string server_;
  std::vector<Tables> tables_;
  std::vector<std::uint64_t> updates_;  // The step number of each rank's last asynchronous update.
  float synchronous_total_ = 0;
  float asynchronous_total_ = 0;
};

}  // namespace simulation
