#pragma once

#include <shardwire/rpc.hpp>
#include <shardwire/scan.hpp>
#include <shardwire/slots.hpp>
#include <shardwire/table_definition.hpp>

namespace shardwire {

class Session;
struct OpenTable;
namespace detail {
struct Starts;
}

struct PullOptions {
  /// If false, a key that has no row reads as zeros, and the table does not grow.
  bool create = true;
  /// If given, one flag for each key: 1 if it had a row before the call, else 0.
  std::span<std::uint8_t> found{};
  std::optional<std::chrono::milliseconds> timeout{};
  std::optional<Wire> wire{};  ///< As in `WireOptions`.
};

enum class Pooling : std::uint8_t { sum, mean };

/// Groups of keys, each of which stands for one vector: the sum or the mean of its weighted rows.
/// An empty bag gives zeros. All of it is copied at once.
struct Bags {
  std::span<const Key> keys;
  /// Where each bag starts among the keys, from 0 on. The last one ends with them.
  std::span<const std::uint64_t> offsets;
  std::span<const float> weights{};  ///< One for each key, or none.
  Pooling pooling = Pooling::sum;
};

/// A handle to a sharded table, from `Worker::table`. Cheap to copy; any thread may use it.
///
/// Keys are any 64-bit values, in any order and with repeats, and are copied at once. Rows are
/// lent, as `Rpc` tells. A row is made by the table's initializer when its key is first used.
/// One worker's calls on one table take effect in the order issued. A row is never seen half
/// written, but a batch is not atomic. A call with a bad argument changes nothing, and its Rpc
/// is ready with the error.
class Table {
 public:
  const TableDefinition& definition() const;

  /// A handle whose calls overtake queued ones of lower priority, to other tables and services. The
  /// default is 0.
  ///
  ///     items.with_priority(1).pull(keys, rows);
  Table with_priority(std::uint8_t priority) const;

  /// Fills `rows` in the order of `keys`.
  ///
  ///     sw::Status status = items.pull(keys, rows).wait();
  Rpc pull(std::span<const Key> keys, Rows<float> rows, const PullOptions& options = {}) const;

  /// Overwrites rows, and leaves their optimizer state. Of a repeated key the last row counts.
  Rpc put(std::span<const Key> keys, Rows<const float> rows, CallOptions options = {}) const;

  /// Adds to rows, past the optimizer.
  Rpc add(std::span<const Key> keys, Rows<const float> deltas, CallOptions options = {}) const;

  /// Sums the gradients of repeated keys, and takes one optimizer step on each row.
  Rpc update(std::span<const Key> keys, Rows<const float> gradients,
             const WireOptions& options = {}) const;

  /// Fills `vectors` with one for each bag, and takes no `found`. The shards pool where that moves
  /// fewer bytes, unless the table is synchronous.
  ///
  ///     items.pull_bags({keys, offsets}, vectors).wait().value();
  Rpc pull_bags(const Bags& bags, std::span<float> vectors, const PullOptions& options = {}) const;

  /// Takes one optimizer step on each row, given the gradients of those vectors.
  Rpc update_bags(const Bags& bags, std::span<const float> gradients,
                  const WireOptions& options = {}) const;

  /// Updates, and fills `rows` with the outcome in the same round trip. `rows` may be `gradients`.
  /// Not for a synchronous table.
  Rpc update_and_pull(std::span<const Key> keys, Rows<const float> gradients, Rows<float> rows,
                      const WireOptions& options = {}) const;

  /// Removes rows with their optimizer state. Keys that have no row are passed over.
  Rpc erase(std::span<const Key> keys, CallOptions options = {}) const;

  /// Removes all rows, and frees their memory.
  Rpc clear(CallOptions options = {}) const;

  /// How many rows there are.
  Result<std::uint64_t> count(CallOptions options = {}) const;

  /// The next batch of rows. A row that exists for all of the scan comes once, and others once or
  /// never.
  Result<RowBatch> scan(Cursor& cursor, CallOptions options = {}) const;

  /// Removes the table from the job. All handles to it, on all workers, then give `not_found`.
  Status drop(CallOptions options = {}) const;

  /// The rate that this worker's next updates carry. It starts as the optimizer's `lr`.
  float learning_rate() const;
  Status set_learning_rate(float rate) const;

 private:
  friend class JointCall;
  friend class Worker;
  friend struct detail::Starts;

  Table(std::shared_ptr<Session> session, std::shared_ptr<OpenTable> table)
      : session_(std::move(session)), table_(std::move(table)) {}

  std::shared_ptr<Session> session_;
  std::shared_ptr<OpenTable> table_;
  std::uint8_t priority_ = 0;
};

/// One table's share of `Worker::pull` or `Worker::update`.
template <class Float>
struct TableBatch {
  Table table;
  std::variant<std::span<const Key>, Bags> keys;
  std::span<Float> rows;  ///< One for each key, or for each bag.
};

}  // namespace shardwire
