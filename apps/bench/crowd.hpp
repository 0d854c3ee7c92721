#pragma once

#include "report.hpp"
#include "table_calls.hpp"

namespace shardwire::bench {

/// Alternates between two jobs with more processes than cores, one on the transport "auto" and one
/// on "tcp". Reports mean times rather than medians, so that every stall counts.
std::vector<Measurement> measure_crowd(const Options& options, TableShape shape);

}  // namespace shardwire::bench
