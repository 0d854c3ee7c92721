// Workloads in which many workers call at once. They report mean times rather than medians, so that
// every stall counts.
#pragma once

#include "report.hpp"
#include "table_calls.hpp"

namespace shardwire::bench {

/// Compares the transport "auto" with "tcp", in a job with more processes than cores.
std::vector<Measurement> measure_crowd(const Options& options, TableShape shape);

/// Compares a server of n shards with a server of one, each called by n workers. n doubles from 2
/// for as long as each worker and shard has a core of its own.
std::vector<Measurement> measure_shards(const Options& options, TableShape shape);

}  // namespace shardwire::bench
