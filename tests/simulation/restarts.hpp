#pragma once

#include "resizes.hpp"

namespace simulation {

/// Trains as a team on a standing cluster, while its scheduler, its servers and its workers are
/// killed, alone and all at once. No call may fail because of the scheduler, and the rows must
/// always be those of the steps that the cluster says it has applied.
class Restarts {
 public:
  explicit Restarts(std::uint64_t seed);

  sw::Harness& job() { return job_; }
  /// Throws if a guarantee is broken.
  void run();

 private:
  using Duration = sw::Harness::Duration;

  int pick(int count) { return static_cast<int>(random_() % count); }
  sw::Status on_all(const std::function<sw::Rpc(int rank)>& start) const;
  static float read(const sw::Table& table);
  void open_tables();
  void check_rows();

  void crash_scheduler_soon();
  void await_scheduler();
  void calm_down();

  void act();
  void train();
  std::vector<sw::Rpc> start_step();
  void fail_a_barrier();
  void change_tables();
  void save_or_load();
  void replace_team();
  void kill_everything();
  void take_over(std::uint64_t least_steps, std::uint64_t most_steps);

  std::mt19937_64 random_;
  int replicas_ = 1 + pick(3);
  int first_servers_ = replicas_ + pick(2);
  int workers_ = 1 + pick(3);
  bool resizes_ = pick(3) == 0;
  sw::Harness job_;
  Operator operator_{job_, first_servers_};
  ServerFaults server_faults_{job_, replicas_, 1};
  std::vector<sw::Table> stepped_;  // By rank. Each step adds the team's size to each row.
  std::vector<sw::Table> counted_;  // By rank. Asynchronous.
  std::vector<float> totals_{0};    // Of `stepped_`, after each step so far.
  float count_ = 0;
  struct Saved {
    std::vector<float> totals;
    float count;
  };
  std::optional<Saved> saved_;
  bool has_loaded_ = false;
  Duration scheduler_back_{};
};

}  // namespace simulation
