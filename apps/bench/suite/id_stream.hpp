#pragma once

#include <cmath>
#include <random>

#include "../workload.hpp"

namespace shardwire::bench {

/// Endless ids, the same on every run. Of 10^9, id i has a probability proportional to about 1 / i.
class IdStream {
 public:
  /// Draws `max_batch` ids, and returns the distinct ones.
  const std::vector<Key>& next_batch() {
    return draw_until([](std::size_t drawn, std::size_t) { return drawn == max_batch; });
  }
  /// Draws until it has `max_batch` distinct ids.
  const std::vector<Key>& next_full_batch() {
    return draw_until([](std::size_t, std::size_t kept) { return kept == max_batch; });
  }

 private:
  const std::vector<Key>& draw_until(const auto& is_done) {
    keys_.clear();
    std::ranges::fill(seen_, 0);
    for (std::size_t drawn = 0; !is_done(drawn, keys_.size()); ++drawn) {
      const Key key = key_of(static_cast<std::uint64_t>(std::exp(log_rank_(random_))));
      std::size_t at = key % seen_.size();
      while (seen_[at] != 0 && seen_[at] != key) at = (at + 1) % seen_.size();
      if (std::exchange(seen_[at], key) == 0) keys_.push_back(key);
    }
    return keys_;
  }

  std::mt19937_64 random_;
  std::uniform_real_distribution<double> log_rank_{0, std::log(1e9)};
  std::vector<Key> keys_;
  std::array<Key, 4 * max_batch> seen_{};
};

}  // namespace shardwire::bench
