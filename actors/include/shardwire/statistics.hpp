#pragma once

#include <shardwire/broker_counters.hpp>

#include <chrono>
#include <vector>

namespace shardwire {

/// A worker's calls of one kind, named as in `CallFinished`, that have ended.
struct CallStatistics {
  std::string call;
  std::string target;
  std::uint64_t count = 0;
  std::uint64_t failures = 0;
  std::uint64_t bytes = 0;
  std::chrono::nanoseconds time{};  ///< The sum of their latencies.
};

/// What one node has done so far.
struct Statistics {
  std::vector<CallStatistics> calls;
  CountersByBroker brokers;
  std::uint64_t retries = 0;         ///< Requests that it sent again over a new link.
  std::uint64_t dropped_events = 0;  ///< Because its hooks fell behind.
};

}  // namespace shardwire
