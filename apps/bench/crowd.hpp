#pragma once

#include "report.hpp"
#include "table_calls.hpp"

namespace shardwire::bench {

/// Two jobs of more processes than cores take turns, one on the transport "auto" and one on "tcp".
/// Their figures are mean times, which count every stall.
std::vector<Measurement> measure_crowd(const Options& options, TableShape shape);

}  // namespace shardwire::bench
