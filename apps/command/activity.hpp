// What a job did between two metrics snapshots.
#pragma once

#include <shardwire/survey.pb.h>

#include <optional>
#include <string>
#include <vector>

namespace shardwire::command {

/// Rates are per second.
struct WorkerActivity {
  std::string node;
  std::string state;
  double calls = 0;
  double failures = 0;
  double bytes = 0;
  double p50_seconds = 0;  ///< Latency of all calls except barriers and steps.
  double p99_seconds = 0;
  std::uint64_t open_requests = 0;
  std::uint64_t retries = 0;
  double barrier_delay = 0;  ///< The share of the time that barriers waited only for this worker.
  std::string name_space{};
};

/// The load on one shard, or on one table summed over all shards.
struct Load {
  std::string name;
  std::string state{};
  double requests = 0;
  double keys = 0;
  double bytes = 0;
  std::uint64_t rows = 0;
  std::uint64_t stored_bytes = 0;
  std::string name_space{};  ///< A table's.
  double lookups = 0;
  double hits = 0;
  double admissions = 0;
  double refusals = 0;
  double evictions = 0;
  // A shard's. With replicas, the lists name the shards of which it has a copy.
  std::uint32_t partitions = 0;
  std::vector<std::string> primaries{};
  std::vector<std::string> backups{};

  double work_rate() const { return requests + keys; }
};

struct Activity {
  wire::Survey now;
  std::vector<WorkerActivity> workers{};
  std::vector<Load> shards{};
  std::vector<Load> tables{};
  std::optional<std::size_t> hottest{};  ///< The busiest shard's index, if any had work.
  double hottest_share = 0;
  std::vector<std::string> late{};
};

Activity compare(const wire::Survey& before, const wire::Survey& now);

}  // namespace shardwire::command
