// Times contenders alternately, so that a change in the host's speed affects all of them equally.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

namespace shardwire::bench {

using Samples = std::vector<double>;

double time_us(const auto& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

/// `fraction` 0.5 gives the median.
double quantile(Samples samples, double fraction);

/// Runs one contender for a while, and returns its time per call.
using Turn = std::function<double()>;

/// Runs each contender once per round, in the order given. Returns each contender's times.
std::vector<Samples> race(std::size_t rounds, const std::vector<Turn>& contenders);

/// The median over all rounds of `first[round] / second[round]`.
double median_ratio(Samples first, const Samples& second);

}  // namespace shardwire::bench
