#pragma once

#include <shardwire/broker_counters.hpp>

#include <chrono>
#include <vector>

namespace shardwire {

/// Totals over a worker's finished calls with one `call` and `target` (see `CallFinished`).
struct CallStatistics {
  std::string call;
  std::string target;
  std::uint64_t count = 0;
  std::uint64_t failures = 0;
  std::uint64_t bytes = 0;
  std::chrono::nanoseconds time{};  ///< The sum of their latencies.
};

/// One node's counters since it started.
struct Statistics {
  std::vector<CallStatistics> calls;
  CountersByBroker brokers;
  std::uint64_t retries = 0;         ///< Requests resent over a new link.
  std::uint64_t dropped_events = 0;  ///< Events dropped because the hooks fell behind.
};

}  // namespace shardwire
