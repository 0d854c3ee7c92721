#pragma once

#include "ours.hpp"

namespace shardwire::bench {

struct Timing {
  double median_us = 0;
  double p99_us = 0;
};

/// The brokers' work per call, summed over the worker and the server.
struct BrokerCost {
  double copied_bytes = 0;
  double work_requests = 0;
  double registrations = 0;
};

struct Measurement {
  std::string way;
  std::size_t dim;
  Workload workload;
  std::string baseline_name;
  Timing ours{};
  Timing baseline{};
  /// Our time divided by the baseline's, as the median over all pairs of turns. Single-row calls
  /// are compared with the baseline's quickest turn instead.
  double ratio = 0;
  std::optional<Timing> peer{};
  std::optional<BrokerCost> broker_cost{};
  int shards = 1;  ///< On each server.
};

struct GrowthMeasurement {
  std::string way;
  std::size_t dim;
  Growth growth;
};

struct Report {
  std::size_t rows;
  std::size_t pairs;
  std::string peer;  ///< `Options::peer_name`, which may be empty.
  std::vector<Measurement> calls{};
  std::vector<GrowthMeasurement> growth{};
};

std::string as_table(const Report& report);
std::string as_json(const Report& report);

}  // namespace shardwire::bench
