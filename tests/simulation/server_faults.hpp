#pragma once

#include <shardwire/testing/harness.hpp>

#include <set>

#include "history.hpp"

namespace simulation {

/// Kills, freezes and cuts off the servers of a job with replicas, but always spares one up-to-date
/// copy of each row. So no call may fail.
class ServerFaults {
 public:
  ServerFaults(sw::Harness& job, int replicas, int workers)
      : job_(job), replicas_(replicas), workers_(workers) {}

  /// Starts a fault among the first `servers`, or ends the earlier ones. Calls can go on without
  /// `relent`, unless `may_cut_workers` is set.
  void strike(std::uint64_t random, int servers, bool may_cut_workers);
  /// Has a server crash within `time`, in the middle of whatever the job does next.
  void crash_soon(std::uint64_t random, int servers, sw::Harness::Duration time);
  /// Such a worker would be declared dead if its link also broke.
  bool has_cut_worker() const { return has_cut_worker_; }
  /// Ends all faults, and starts the dead servers again.
  void relent();
  /// Relents, and gives the job time to rebuild its copies.
  void settle();

 private:
  std::string pick_victim(int servers);
  void cut_off(const std::string& victim, int servers, const std::string& companion);
  int pick(int count);

  sw::Harness& job_;
  int replicas_;
  int workers_;
  std::uint64_t random_ = 0;
  std::set<std::string> victims_;  // Since the job last had all its copies.
  bool has_split_servers_ = false;
  bool has_cut_worker_ = false;
  std::set<std::string> killed_;
  std::set<std::string> frozen_;
};

}  // namespace simulation
