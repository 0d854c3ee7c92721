#pragma once

#include "ours.hpp"
#include "workload.hpp"

namespace shardwire::bench {

struct Timing {
  double median_us = 0;
  double p99_us = 0;
};

/// What the brokers did for one call, at both ends together.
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
  /// The median, over the pairs of turns, of our median to the baseline's. Calls of one row are all
  /// set beside the baseline's quickest turn.
  double ratio = 0;
  std::optional<Timing> peer{};
  std::optional<BrokerCost> broker_cost{};
};

struct GrowthMeasurement {
  std::string way;
  std::size_t dim;
  Growth growth;
};

struct Report {
  std::size_t rows;
  std::size_t pairs;
  std::string peer;  ///< Empty if there is none.
  std::vector<Measurement> calls{};
  std::vector<GrowthMeasurement> growth{};
};

std::string as_table(const Report& report);
std::string as_json(const Report& report);

}  // namespace shardwire::bench
