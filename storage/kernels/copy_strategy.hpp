#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>

namespace shardwire {

/// Chooses how to write bytes that another core will read. If the two cores share a cache, plain
/// stores are best. If not, as on two sockets or two EPYC dies, non-temporal stores
/// (`non_temporal`) take half the time. Threads and virtual CPUs migrate, so both kinds are timed
/// periodically.
class CopyStrategy {
 public:
  /// Calls `write(non_temporal)`, which writes about `bytes` and does little else.
  void run(std::size_t bytes, auto write) {
    if (bytes < least_timed_bytes) return write(false);
    const bool is_trial = ++writes_ % writes_per_trial < 2;
    const bool past = is_trial ? writes_ % 2 != 0 : non_temporal();
    const auto start = std::chrono::steady_clock::now();
    write(past);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    double& cost = costs_[past ? 1 : 0];
    const double sample = time.count() / static_cast<double>(bytes);
    // Interrupts and page faults only ever slow a write down, so cap slow samples.
    cost = cost == 0 ? sample : (cost + std::min(sample, 2 * cost)) / 2;
  }

  /// Non-temporal stores make the reader miss the cache, so they must be clearly faster to win.
  bool non_temporal() const { return costs_[1] * 1.25 < costs_[0]; }

 private:
  static constexpr std::size_t least_timed_bytes = std::size_t{16} << 10U;
  static constexpr std::size_t writes_per_trial = 64;

  std::array<double, 2> costs_{};
  std::size_t writes_ = 0;
};

}  // namespace shardwire
