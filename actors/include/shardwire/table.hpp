#pragma once

#include <shardwire/bags.hpp>
#include <shardwire/mirror.hpp>
#include <shardwire/rpc.hpp>
#include <shardwire/scan.hpp>
#include <shardwire/slots.hpp>
#include <shardwire/table_definition.hpp>

namespace shardwire {

class Session;
struct OpenTable;
namespace detail {
struct Starts;
struct Training;
}  // namespace detail

struct PullOptions {
  /// If false, a missing key reads as zeros and no row is created for it.
  bool create = true;
  /// Optional output, one flag per key: 1 if the row existed before the call, otherwise 0.
  std::span<std::uint8_t> found{};
  std::optional<std::chrono::milliseconds> timeout{};  ///< As in `CallOptions`.
  std::optional<Wire> wire{};                          ///< As in `WireOptions`.
};

/// A handle to a sharded table, from `Worker::table`. Cheap to copy and thread-safe.
///
/// Keys are any 64-bit values, in any order, and may repeat. A call copies its keys before it
/// returns, but borrows its rows (see `Rpc`). The table's initializer creates a row when its key is
/// first used. One worker's calls on one table take effect in the order issued. A row is never seen
/// half written, but a batch is not atomic. A call with an invalid argument changes nothing, and
/// returns an Rpc that has already failed.
class Table {
 public:
  const TableDefinition& definition() const;

  /// Returns a handle whose calls overtake queued lower-priority calls to other tables and
  /// services. The default priority is 0.
  ///
  ///     items.with_priority(1).pull(keys, rows);
  Table with_priority(std::uint8_t priority) const;

  /// Reads the rows of `keys` into `rows`, in the same order.
  ///
  ///     sw::Status status = items.pull(keys, rows).wait();
  Rpc pull(std::span<const Key> keys, Rows<float> rows, const PullOptions& options = {}) const;

  /// Overwrites rows, and keeps their optimizer state. If a key repeats, its last row wins.
  Rpc put(std::span<const Key> keys, Rows<const float> rows, CallOptions options = {}) const;

  /// Like `put`, but each row is followed by `optimizer_state_width(definition())` floats that
  /// overwrite its optimizer state. Adam's step count is not part of that state.
  Rpc put_with_optimizer_state(std::span<const Key> keys, std::span<const float> rows,
                               CallOptions options = {}) const;

  /// Adds `deltas` to the rows, bypassing the optimizer.
  Rpc add(std::span<const Key> keys, Rows<const float> deltas, CallOptions options = {}) const;

  /// Sums the gradients of repeated keys, and takes one optimizer step on each row.
  Rpc update(std::span<const Key> keys, Rows<const float> gradients,
             const WireOptions& options = {}) const;

  /// Writes one pooled vector per bag to `vectors`. `options.found` must be empty. Pooling runs on
  /// the shards if that transfers fewer bytes and the table is not synchronous.
  ///
  ///     items.pull_bags({keys, offsets}, vectors).wait().value();
  Rpc pull_bags(const Bags& bags, std::span<float> vectors, const PullOptions& options = {}) const;

  /// Takes one optimizer step on each row of the bags. `gradients` holds one vector per bag.
  Rpc update_bags(const Bags& bags, std::span<const float> gradients,
                  const WireOptions& options = {}) const;

  /// Like `update`, but also reads the updated rows into `rows` in the same round trip. `rows` may
  /// be the same buffer as `gradients`. Fails on a synchronous table.
  Rpc update_and_pull(std::span<const Key> keys, Rows<const float> gradients, Rows<float> rows,
                      const WireOptions& options = {}) const;

  /// Removes rows and their optimizer state. Missing keys are ignored.
  Rpc erase(std::span<const Key> keys, CallOptions options = {}) const;

  /// Removes all rows, and frees their memory.
  Rpc clear(CallOptions options = {}) const;

  /// Returns the number of rows on all shards.
  Result<std::uint64_t> count(CallOptions options = {}) const;

  /// Returns the next batch of rows. Repeat until `cursor.done()`. A row that exists throughout the
  /// scan is returned exactly once, and any other row at most once.
  Result<RowBatch> scan(Cursor& cursor, CallOptions options = {}) const;
  /// Like `scan`, but each row is followed by its optimizer state, as `put_with_optimizer_state`
  /// takes it.
  Result<RowBatch> scan_with_optimizer_state(Cursor& cursor, CallOptions options = {}) const;

  /// Copies the rows into this process, and keeps them fresh. The mirror outlives the worker.
  Result<Mirror> mirror(const MirrorOptions& options = {}) const;

  /// Removes the table from the job. Calls through any handle on any worker then give `not_found`.
  Status drop(CallOptions options = {}) const;

  /// The learning rate that this worker sends with its updates. Initially the optimizer's `lr`.
  float learning_rate() const;
  Status set_learning_rate(float rate) const;

 private:
  friend class JointCall;
  friend class Worker;
  friend struct detail::Starts;
  friend struct detail::Training;

  Table(std::shared_ptr<Session> session, std::shared_ptr<OpenTable> table)
      : session_(std::move(session)), table_(std::move(table)) {}

  Result<RowBatch> next_batch(Cursor& cursor, bool with_state, CallOptions options) const;

  std::shared_ptr<Session> session_;
  std::shared_ptr<OpenTable> table_;
  std::uint8_t priority_ = 0;
};

/// One table's arguments in `Worker::pull` or `Worker::update`.
template <class Float>
struct TableBatch {
  Table table;
  std::variant<std::span<const Key>, Bags> keys;
  std::span<Float> rows;  ///< One row per key, or one vector per bag.
};

}  // namespace shardwire
