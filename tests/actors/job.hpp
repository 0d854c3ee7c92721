#pragma once

#include <shardwire/shardwire.hpp>

#include <deque>
#include <future>

#include "actors/runtime/runtime.hpp"
#include "tests/jobs/process.hpp"
#include "tests/matchers.hpp"
#include "transport/sim/simulation.hpp"

namespace shardwire {

using Keys = std::vector<Key>;
using Floats = std::vector<float>;

enum class Way : std::uint8_t { embedded, tcp, sim, shm, rdma };

std::string name_of(Way way);

struct JobPlan {
  Way way = Way::sim;
  int servers = 1;  ///< An embedded job has one server, and multiplies its shards by this number.
  int workers = 1;
  Settings settings{};
  std::uint64_t seed = 1;
  bool servers_apart = false;  ///< Runs each server in its own process.
  std::shared_ptr<Disk> disk = real_disk();
  Extensions extensions{};
};

/// Starts real nodes inside this process, on loopback or in a simulation.
class Cluster {
 public:
  explicit Cluster(Way way, std::uint64_t seed = 1, std::shared_ptr<Disk> disk = real_disk(),
                   const Extensions& extensions = {});

  /// Settings that are left unset get defaults that suit the cluster's `Way`.
  Node start_scheduler(Settings settings);
  Node start_server(Settings settings);
  std::shared_ptr<Session> start_worker(Settings settings);
  static Result<Worker> finish_joining(const std::shared_ptr<Session>& session);

  Simulation& simulation() { return simulation_; }
  /// The loop that was made last.
  Loop& last_loop() const { return *last_loop_; }

 private:
  Settings complete(Settings settings) const;

  Way way_;
  Simulation simulation_;
  Platform platform_;
  Loop* last_loop_ = nullptr;
};

/// A whole job, with all its workers joined.
struct Job {
  explicit Job(const JobPlan& plan);

  Worker& worker() { return workers.front(); }
  Table table(const TableDefinition& definition) { return worker().table(definition).value(); }

  /// Blocks the last shard's loop until the returned promise is destroyed. The servers must run in
  /// this process.
  std::promise<void> freeze_shard() const;

  Cluster cluster;
  std::optional<Node> scheduler;
  std::deque<Node> servers;
  std::deque<Process> processes;  ///< The server processes, if `servers_apart` is set.
  std::deque<Worker> workers;
  Loop* last_shard = nullptr;
};

Floats pull(const Table& table, const Keys& keys);

/// Returns the keys 0 to `count - 1`.
Keys first_keys(std::size_t count);

}  // namespace shardwire
