#pragma once

#include <chrono>
#include <vector>

#include "contender.hpp"

namespace shardwire::bench {

enum class KeyChoice : std::uint8_t {
  uniform,  ///< Distinct within a batch.
  zipf,     ///< Row i is about as likely as 1 / i, so keys repeat.
};

struct Workload {
  Operation operation;
  std::size_t batch;
  KeyChoice keys = KeyChoice::uniform;
  std::size_t in_flight = 1;
  bool plain_span = false;  ///< Though the contender has memory of its own.
};

using Batches = std::vector<std::vector<Key>>;

/// 512 batches, the same on every run.
Batches make_batches(const Workload& workload, std::size_t rows);

double time_us(const auto& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

/// `fraction` 0.5 gives the median.
double quantile(std::vector<double> samples, double fraction);

}  // namespace shardwire::bench
