#pragma once

#include <vector>

#include "contender.hpp"

namespace shardwire::bench {

enum class KeyChoice : std::uint8_t {
  uniform,  ///< Distinct within a batch.
  zipf,     ///< Row i has a probability roughly proportional to 1 / i, so keys repeat.
};

struct Workload {
  Operation operation;
  std::size_t batch;
  KeyChoice keys = KeyChoice::uniform;
  std::size_t in_flight = 1;
  bool plain_span = false;  ///< Pass ordinary memory, even if Shardwire has slots.
};

using Batches = std::vector<std::vector<Key>>;

/// 512 batches, the same on every run.
Batches make_batches(const Workload& workload, std::size_t rows);

}  // namespace shardwire::bench
