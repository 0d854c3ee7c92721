#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace shardwire {

/// Identifies a row. Every value is a valid key.
using Key = std::uint64_t;

// Optimizers run on the shard, and touch only the rows that an update names. Below, w is a row
// and g the sum of its gradients in the call.

/// g += weight_decay * w;  m = momentum * m + g;  w -= lr * m
struct Sgd {
  float lr = 0.01F;
  float momentum = 0;
  float weight_decay = 0;
  bool operator==(const Sgd&) const = default;
};

/// s += g * g;  w -= lr * g / (sqrt(s) + eps)
struct Adagrad {
  float lr = 0.01F;
  float eps = 1e-10F;
  float initial_accumulator = 0;
  bool operator==(const Adagrad&) const = default;
};

/// Adagrad with one accumulator for the whole row: s += mean(g * g)
struct RowWiseAdagrad {
  float lr = 0.01F;
  float eps = 1e-10F;
  float initial_accumulator = 0;
  bool operator==(const RowWiseAdagrad&) const = default;
};

/// m = beta1 * m + (1 - beta1) * g;  v = beta2 * v + (1 - beta2) * g * g;
/// w -= lr * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + eps),
/// where t counts the calling worker's updates to the table, other than those with no keys.
/// For a synchronous table it counts the steps in which any worker updated it.
struct Adam {
  float lr = 0.001F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eps = 1e-8F;
  bool operator==(const Adam&) const = default;
};

/// A user-defined optimizer. Every server must register `name` with `Extensions::add_optimizer`.
struct CustomOptimizer {
  std::string name{};
  float lr = 0.01F;
  /// Floats of state for each row, at most 262,144. They start as 0, and are saved with the row.
  std::size_t state_width = 0;
  std::vector<float> parameters{};  ///< Passed on in `RowUpdate`. At most 64.
  bool operator==(const CustomOptimizer&) const = default;
};

/// What a custom optimizer gets for each row of an update.
struct RowUpdate {
  std::span<float> row;
  std::span<float> state;
  std::span<const float> gradient;
  float lr;
  std::uint64_t step;  ///< The step number, counted like Adam's t.
  std::span<const float> parameters;
};

using UpdateRule = std::function<void(const RowUpdate&)>;

using Optimizer = std::variant<Sgd, Adagrad, RowWiseAdagrad, Adam, CustomOptimizer>;

// An initializer computes a new row from only the table's seed, the table's name and the key.

struct Zeros {
  bool operator==(const Zeros&) const = default;
};

struct Constant {
  float value = 0;
  bool operator==(const Constant&) const = default;
};

struct Uniform {
  float low = 0;
  float high = 1;
  bool operator==(const Uniform&) const = default;
};

struct Normal {
  float mean = 0;
  float std = 1;
  bool operator==(const Normal&) const = default;
};

using Initializer = std::variant<Zeros, Constant, Uniform, Normal>;

// A routing picks a key's partition, and with it the shard.

/// Spreads any keys evenly.
struct ByHash {
  bool operator==(const ByHash&) const = default;
};

/// Assigns consecutive keys to the shards round-robin.
struct ByModulo {
  bool operator==(const ByModulo&) const = default;
};

/// Gives each shard a contiguous part of [first, last]. Keys outside go to the nearer end's shard.
struct ByRange {
  Key first = 0;
  Key last = std::numeric_limits<Key>::max();
  bool operator==(const ByRange&) const = default;
};

using Routing = std::variant<ByHash, ByModulo, ByRange>;

/// Where the shards keep a table's rows and optimizer state.
enum class Storage : std::uint8_t {
  memory,
  files,  ///< Mapped, in each server's `data_dir`, so that the table can outgrow memory.
};

/// When updates take effect.
enum class Consistency : std::uint8_t {
  asynchronous,  ///< As they arrive.
  synchronous,   ///< Together, at the next `Worker::step`.
};

/// Everything about a table that its workers must agree on. Rows are `dim` float32 values.
struct TableDefinition {
  std::string name{};   ///< 1 to 255 bytes.
  std::size_t dim = 0;  ///< 1 to 65,536.
  Optimizer optimizer{};
  Initializer init{};
  std::uint64_t seed = 0;
  Routing routing{};
  /// A shard refuses, with `limit_reached`, to hold more of the table's rows. 0 sets no limit.
  std::uint64_t max_rows_per_shard = 0;
  Storage storage = Storage::memory;
  Consistency consistency = Consistency::asynchronous;
  bool operator==(const TableDefinition&) const = default;
};

/// The definition as one human-readable line.
std::string to_string(const TableDefinition& definition);

/// How many floats of optimizer state each row has: `dim` for Adagrad's s and for the m of Sgd with
/// momentum, 1 for RowWiseAdagrad, and 2 * `dim` for Adam's m and then v.
std::size_t optimizer_state_width(const TableDefinition& definition);

}  // namespace shardwire
