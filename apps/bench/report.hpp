#pragma once

#include "ours.hpp"
#include "workload.hpp"

namespace shardwire::bench {

struct Timing {
  double median_us = 0;
  double p99_us = 0;
};

struct Measurement {
  Way way;
  std::size_t dim;
  Workload workload;
  Timing ours{};
  Timing bare{};
  double ratio = 0;  ///< The median, over the pairs of turns, of our median to the bare one.
  std::optional<Timing> peer{};
};

struct GrowthMeasurement {
  Way way;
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
