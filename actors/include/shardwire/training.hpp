// Internal: the forward and backward passes of the Python package's PyTorch modules. Everything
// here blocks, runs on the caller's thread, and throws `Error` or std::bad_alloc.
#pragma once

#include <shardwire/worker.hpp>

namespace shardwire::detail {

/// One feature's bags, and where their vectors lie in an array of floats.
struct Feature {
  std::size_t table;  ///< An index into the lookup's tables.
  std::span<const Key> keys;
  /// Where each bag starts in `keys`. The last one runs to the end, and keys before the first are
  /// ignored. If absent, each key is a bag.
  std::optional<std::span<const std::uint64_t>> starts;
  std::span<const float> weights;  ///< One for each key, or none.
  Pooling pooling;
  std::size_t first;   ///< The position of the first bag's vector.
  std::size_t stride;  ///< Floats from one bag's vector to the next.
};

enum class Fetch : std::uint8_t { nothing, existing_rows, creating_rows };

/// Pools the bags of several features, and keeps its plan for the backward pass. Each table's
/// distinct keys are pulled once. Methods take one `Fetch` for each table.
class Lookup {
 public:
  /// The features' arrays must stay as they are until `prefetch` or `read` has returned.
  Lookup(const std::vector<Table>& tables, std::span<const Feature> features);
  Lookup(Lookup&& other) noexcept;
  ~Lookup();

  /// Plans all tables, and starts or restarts their pulls.
  void prefetch(std::span<const Fetch> fetches);
  /// After `prefetch`: whether these features would give the same result.
  bool has(std::span<const Feature> features) const;
  /// Fills `vectors`. The shards read some tables while this thread plans and pools others.
  void read(std::span<const Fetch> fetches, std::span<float> vectors);

 private:
  friend class Gradient;
  struct Planned;

  std::vector<Planned> tables_;
};

/// The gradient of one table's rows.
class Gradient {
 public:
  explicit Gradient(Table table);
  Gradient(Gradient&& other) noexcept;
  ~Gradient();

  /// Adds `factor` times the gradient of a lookup's table. `vectors` has the layout that `read`
  /// gave.
  void add(const Lookup& lookup, std::size_t table, std::span<const float> vectors, float factor);
  /// One row for each distinct key. The caller may change them.
  View<float> rows();
  double squared_norm();
  /// Starts the update, and empties this gradient. On a synchronous table it is staged until
  /// `Training::step` lists that table.
  Rpc send(float learning_rate);

 private:
  struct Sum;

  void merge();

  Table table_;
  std::vector<Sum> sums_;  // Several only until they are merged.
};

struct Training {
  struct Stepped {
    Table table;
    float learning_rate;
    float scale;  ///< Multiplies what this worker has staged.
  };

  /// `Worker::step`, which also applies what `Gradient::send` has staged for these tables.
  static Rpc step(const Worker& worker, std::span<const Stepped> tables);
  /// The squared norm of each synchronous table's staged gradient, summed over all workers. Waits
  /// until each worker has called this or `step`, or has left.
  static std::vector<double> squared_norms(const Worker& worker, std::span<const Table> tables);
  /// Drops what this worker has staged.
  static void discard_staged(const Table& table);

  /// Adam's t after this worker's last update or, on a synchronous table, after the last step.
  static std::uint64_t step_count(const Table& table);
  static void set_step_count(const Table& table, std::uint64_t count);

  /// Tells apart a job's tables, even those that had the same name.
  static std::uint64_t id_of(const Table& table);

  // For `Lookup` and `Gradient`.
  static const std::shared_ptr<Session>& session_of(const Table& table) { return table.session_; }
  static const std::shared_ptr<OpenTable>& state_of(const Table& table) { return table.table_; }
  static std::uint8_t priority_of(const Table& table) { return table.priority_; }
};

}  // namespace shardwire::detail
