#include "workload.hpp"

#include <cmath>
#include <random>

namespace shardwire::bench {

Batches make_batches(const Workload& workload, std::size_t rows) {
  std::mt19937_64 random(workload.batch);
  std::uniform_real_distribution<double> log_rank(0, std::log(static_cast<double>(rows)));
  Batches batches(512);
  std::vector<bool> used(rows);
  std::vector<std::uint64_t> used_rows;
  for (std::vector<Key>& keys : batches) {
    while (keys.size() < workload.batch) {
      if (workload.keys == KeyChoice::zipf) {
        keys.push_back(key_of(static_cast<std::uint64_t>(std::exp(log_rank(random))) - 1));
      } else if (const std::uint64_t row = random() % rows; !used[row]) {
        used[row] = true;
        used_rows.push_back(row);
        keys.push_back(key_of(row));
      }
    }
    for (const std::uint64_t row : used_rows) used[row] = false;
    used_rows.clear();
  }
  return batches;
}

}  // namespace shardwire::bench
