#pragma once

#include <shardwire/testing/harness.hpp>

#include <deque>
#include <random>

#include "server_faults.hpp"

namespace simulation {

/// Adds and drains a job's servers at random.
class Operator {
 public:
  Operator(sw::Harness& job, int servers) : job_(job), servers_(servers) {}

  int servers() const { return servers_; }
  void resize(std::uint64_t random);
  /// Waits for the drains. Without `had_deaths`, only those that were refused at once may fail.
  void finish(bool had_deaths, sw::Harness::Duration job_timeout);

 private:
  sw::Harness& job_;
  int servers_;
  std::vector<sw::Rpc> drains_;
};

/// Makes every kind of table call in a job whose servers come and go, and whose links break. All
/// results must have the same bits as those of the same calls in an undisturbed job.
class Resizes {
 public:
  /// With replicas, servers also die.
  Resizes(std::uint64_t seed, int replicas) : Resizes(seed, replicas, true) {}

  sw::Harness& job() { return job_; }
  /// Throws if a guarantee is broken.
  void run();

 private:
  using Floats = std::vector<float>;
  using Keys = std::vector<sw::Key>;

  static constexpr int workers = 2;

  Resizes(std::uint64_t seed, int replicas, bool is_disturbed);

  int pick(int count) { return static_cast<int>(script_() % count); }
  Keys pick_keys();
  /// These two keep the buffer until the end. All outputs are compared.
  Floats& new_input(std::size_t rows);
  Floats& new_output(std::size_t floats);

  void play(int rounds);
  void maybe_crash_soon(sw::Harness::Duration time);
  void disturb();
  void await_calls(bool may_need_all_servers = false);
  void write(const sw::Table& table, bool is_exact);
  void read(const sw::Table& table, bool is_exact);
  void scan(const sw::Table& table);
  void step();
  void save_or_load();

  std::uint64_t seed_;
  int replicas_;
  bool is_disturbed_;
  std::mt19937_64 script_;
  std::mt19937_64 faults_;
  sw::Harness job_;
  Operator operator_;
  ServerFaults server_faults_{job_, replicas_, workers};
  std::vector<sw::Table> counted_;  // By rank. Each worker has its own, so that its order decides.
  std::vector<sw::Table> exact_;    // Likewise. They hold small integers, whose sums are exact.
  std::vector<sw::Table> synchronous_;
  std::deque<Floats> inputs_;
  std::deque<Floats> outputs_;
  std::vector<sw::Rpc> calls_;
  bool has_saved_ = false;
};

}  // namespace simulation
