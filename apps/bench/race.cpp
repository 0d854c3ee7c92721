#include "race.hpp"

#include <algorithm>

namespace shardwire::bench {

double quantile(Samples samples, double fraction) {
  const auto at =
      samples.begin() + static_cast<std::ptrdiff_t>(fraction * static_cast<double>(samples.size()));
  std::ranges::nth_element(samples, at);
  return *at;
}

std::vector<Samples> race(std::size_t rounds, const std::vector<Turn>& contenders) {
  std::vector<Samples> times(contenders.size());
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) times[i].push_back(contenders[i]());
  }
  return times;
}

double median_ratio(Samples first, const Samples& second) {
  std::ranges::transform(first, second, first.begin(), std::divides());
  return quantile(std::move(first), 0.5);
}

}  // namespace shardwire::bench
