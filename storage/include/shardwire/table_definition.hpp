#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace shardwire {

/// Identifies a row. Every value is a valid key.
using Key = std::uint64_t;

// Optimizers run on the shard, and touch only the rows that an update names. Below, w is a row
// and g the sum of its gradients in the call. Each optimizer starts with g += weight_decay * w,
// except for AdamW and RowWiseAdam.

/// m = momentum * m + g;  w -= lr * m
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
  float weight_decay = 0;
  bool operator==(const Adagrad&) const = default;
};

/// Adagrad with one accumulator for the whole row: s += mean(g * g)
struct RowWiseAdagrad {
  float lr = 0.01F;
  float eps = 1e-10F;
  float initial_accumulator = 0;
  float weight_decay = 0;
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
  float weight_decay = 0;
  bool operator==(const Adam&) const = default;
};

/// With Adam's m, v and t:  w *= 1 - lr * weight_decay;
/// w -= lr * m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + eps)
struct AdamW {
  float lr = 0.001F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eps = 1e-8F;
  float weight_decay = 0.01F;
  bool operator==(const AdamW&) const = default;
};

/// AdamW with one v for the whole row: v = beta2 * v + (1 - beta2) * mean(g * g)
struct RowWiseAdam {
  float lr = 0.001F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eps = 1e-8F;
  float weight_decay = 0;
  bool operator==(const RowWiseAdam&) const = default;
};

/// FTRL-Proximal (McMahan et al., 2013). Most of an initial or put value is lost at the next
/// update. z += g - (sqrt(n + g * g) - sqrt(n)) / lr * w;  n += g * g; w = |z| <= l1 ? 0 : (sign(z)
/// * l1 - z) / ((beta + sqrt(n)) / lr + l2)
struct Ftrl {
  float lr = 0.05F;  ///< An update at a rate of 0 changes nothing.
  float beta = 1;
  float l1 = 0;
  float l2 = 0;
  float weight_decay = 0;
  bool operator==(const Ftrl&) const = default;
};

/// A user-defined optimizer. Every server must register `name` with `Extensions::add_optimizer`.
struct CustomOptimizer {
  std::string name{};
  float lr = 0.01F;
  /// Floats of state for each row, at most 262,144. They start as 0, and are saved with the row.
  std::size_t state_width = 0;
  std::vector<float> parameters{};  ///< Passed on in `RowUpdate`. At most 64.
  float weight_decay = 0;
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

using Optimizer =
    std::variant<Sgd, Adagrad, RowWiseAdagrad, Adam, CustomOptimizer, AdamW, RowWiseAdam, Ftrl>;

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

/// How the shards store numbers. Callers always give and get float32. Updates round to 16 bits
/// stochastically, so that small ones add up without bias. Puts round to the nearest value.
enum class Dtype : std::uint8_t {
  float32,
  bf16,
  fp16,  ///< Finer than bf16, but values beyond 65,504 are clamped, with a warning.
};

/// How a `Mirror` stores numbers. Callers always get float32.
enum class MirrorDtype : std::uint8_t {
  float32,
  bf16,
  fp16,
  /// One byte for each value, and 8 for each row. A value is off by at most 1/500 of the difference
  /// between its row's largest and smallest, plus float32's rounding.
  int8,
};

// For admission and eviction, a key "appears" once in each update or add that has it. On a
// synchronous table, all the updates of one step count as one. A row is "used" by any write, and
// by a pull with `create` set.

/// Gives a key no row until its `count`th appearance. Until then it reads as zeros, and its
/// gradients are dropped. A put creates its rows regardless.
struct MinCount {
  std::uint32_t count = 2;  ///< 1 to 1,000.
  /// For the counts of keys that have no row, on all shards together. A key takes 4 bytes. When the
  /// sketch is full, it forgets the keys that have not appeared for longest.
  std::uint64_t sketch_bytes = std::uint64_t{16} << 20U;
  bool operator==(const MinCount&) const = default;
};

// An eviction policy erases rows, with their optimizer state. `max_rows` and `max_bytes` limit the
// whole table, and each shard gets an equal share. 0 sets no limit. A row counts as the bytes of
// its values and optimizer state, plus 56.

/// Evicts rows from among those that were used least recently.
struct LeastRecent {
  std::uint64_t max_rows = 0;
  std::uint64_t max_bytes = 0;
  bool operator==(const LeastRecent&) const = default;
};

/// Evicts rows from among those that appeared least often. Old appearances count less.
struct LeastFrequent {
  std::uint64_t max_rows = 0;
  std::uint64_t max_bytes = 0;
  bool operator==(const LeastFrequent&) const = default;
};

/// Evicts rows that were not used for more than `steps` steps or `seconds` seconds, whichever comes
/// first, and at a limit those that were idle longest. An asynchronous table's steps are the
/// updates and adds of its fastest worker.
struct Idle {
  std::uint64_t steps = 0;
  double seconds = 0;
  std::uint64_t max_rows = 0;
  std::uint64_t max_bytes = 0;
  bool operator==(const Idle&) const = default;
};

using Eviction = std::variant<LeastRecent, LeastFrequent, Idle>;

/// Everything about a table that its workers must agree on. A row has `dim` values.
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
  Dtype dtype = Dtype::float32;
  Dtype state_dtype = Dtype::float32;  ///< Of the optimizer state: float32 or bf16.
  std::optional<MinCount> admit{};
  std::optional<Eviction> evict{};
  bool operator==(const TableDefinition&) const = default;
};

/// The definition as one human-readable line.
std::string to_string(const TableDefinition& definition);

/// How many floats of optimizer state each row has: `dim` for Adagrad's s and for the m of Sgd with
/// momentum, 1 for RowWiseAdagrad, 2 * `dim` for Adam's and AdamW's m and then v, `dim` + 1 for
/// RowWiseAdam's, and 2 * `dim` for Ftrl's z and then n.
std::size_t optimizer_state_width(const TableDefinition& definition);

}  // namespace shardwire
