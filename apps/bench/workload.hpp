// The table and the workloads of a benchmark, and the interface of what is timed.
#pragma once

#include <shardwire/table_definition.hpp>

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

namespace shardwire::bench {

enum class Operation : std::uint8_t { pull, update };

/// The table that every contender holds: a row of ones under `key_of(i)` for each i below `rows`.
struct TableShape {
  std::size_t rows;
  std::size_t dim;
};

inline constexpr std::size_t max_batch = 4096;
inline constexpr float learning_rate = 0.01F;

/// Maps a row number to a unique, pseudo-random key that is never 0.
inline Key key_of(std::uint64_t row) {
  Key key = (row + 1) * 0xd1342543de82ef95U;
  key = (key ^ (key >> 32U)) * 0xaf251af3b0f025b5U;
  return key ^ (key >> 29U);
}

/// Calls `visit` with the keys of all `rows` rows, in order, at most `max_batch` at a time.
void for_each_batch(std::size_t rows, const auto& visit) {
  std::vector<Key> keys;
  for (std::size_t row = 0; row < rows;) {
    keys.resize(std::min(max_batch, rows - row));
    for (Key& key : keys) key = key_of(row++);
    visit(keys);
  }
}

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

/// An implementation of the table to be timed. Methods throw on failure.
class Contender {
 public:
  virtual ~Contender() = default;

  /// A buffer for the largest batch, if the contender needs or prefers its own. Otherwise empty.
  virtual std::span<float> own_values(std::size_t /*call*/) { return {}; }

  /// Makes one call, and waits for it. `values` has a row for each key.
  virtual void call(Operation operation, std::span<const Key> keys, std::span<float> values) = 0;
};

}  // namespace shardwire::bench
