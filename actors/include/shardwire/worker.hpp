#pragma once

#include <shardwire/barrier_options.hpp>
#include <shardwire/extensions.hpp>
#include <shardwire/group.hpp>
#include <shardwire/service_client.hpp>
#include <shardwire/settings.hpp>
#include <shardwire/statistics.hpp>
#include <shardwire/table.hpp>

#include <exception>
#include <filesystem>
#include <string_view>
#include <vector>

namespace shardwire {

struct SaveOptions {
  /// Whatever you need to resume, such as a step number. At most 1 MiB.
  std::string blob{};
  /// Write only what has changed since the job's last save, if that is the folder's newest.
  bool incremental = false;
  /// How many generations the folder keeps, with this one. 1 to 1,000.
  int keep = 2;
  std::optional<std::chrono::milliseconds> timeout{};
};

struct LoadOptions {
  /// By default the newest.
  std::optional<std::uint64_t> generation{};
  std::optional<std::chrono::milliseconds> timeout{};
};

struct Loaded {
  std::uint64_t generation;
  std::string blob;
};

/// A member of a job. Any thread may use it. Methods that return no `Rpc` block, and so give
/// `would_deadlock` in a continuation. Tables and Rpcs may outlive it, and then give `closed`.
/// A worker that was moved from may only be assigned to or destroyed.
class Worker {
 public:
  /// Not for users, who call `join`.
  explicit Worker(std::shared_ptr<Session> session) : session_(std::move(session)) {}
  Worker(Worker&& other) noexcept = default;
  Worker& operator=(Worker&& other) noexcept;
  /// Closes the worker, and logs what `close` would have returned. If an exception is unwinding it,
  /// it aborts.
  ~Worker();

  /// From 0. No two workers that are in the job have the same.
  int rank() const;
  /// How many workers the job has. 0 in a standing cluster, which has no fixed number.
  int size() const;

  /// Opens the table, and creates it if it is the first to. Gives `conflict` if the name has
  /// another definition.
  ///
  ///     sw::Table items = worker.table({.name = "items", .dim = 64}).value();
  Result<Table> table(const TableDefinition& definition, CallOptions options = {}) const;

  /// Opens a table that exists, or gives `not_found`.
  Result<Table> find_table(std::string_view name, CallOptions options = {}) const;

  /// The job's tables, by name.
  Result<std::vector<TableDefinition>> tables(CallOptions options = {}) const;

  /// A handle to the service of this name, with the message types that it was written for. It takes
  /// no message. `routing` is for keyed calls.
  template <class Request, class Reply>
  Client<Request, Reply> service(std::string name, KeyRouting routing = {}) const {
    return {session_, std::move(name), std::move(routing)};
  }

  /// The nodes that have died and not been replaced, the first to die first.
  Result<std::vector<NodeId>> dead_nodes(CallOptions options = {}) const;

  /// `count` slots of `dim` zeros each.
  Result<Slots> slots(std::size_t count, std::size_t dim) const;

  /// One call on several tables. If any batch is wrong, none is sent. It takes no `found`.
  ///
  ///     worker.pull({{users, ids, rows}, {tags, sw::Bags{keys, offsets}, vectors}});
  Rpc pull(const std::vector<TableBatch<float>>& batches, const PullOptions& options = {}) const;
  Rpc update(const std::vector<TableBatch<const float>>& batches,
             const WireOptions& options = {}) const;

  /// Flushes and waits for its saves. Once every worker has stepped or left, all their updates to
  /// synchronous tables are summed in the order of the ranks and applied. Until then nothing sees
  /// them, not even a save, and a worker's are dropped if it dies. Each table takes the learning
  /// rate that it has at this call, on the lowest rank that updated it. Calls on such tables that
  /// are made meanwhile wait, and fail if it does. Unless it `may_have_applied`, it can then be
  /// called again.
  Rpc step(CallOptions options = {}) const;

  /// Ends when this worker's earlier writes and steps have.
  Rpc flush(CallOptions options = {}) const;

  /// Flushes, then waits for the others at the barrier of this name, which can be used again and
  /// again. If one caller times out, cancels or dies, this generation fails for all.
  ///
  ///     sw::Status status = worker.barrier("epoch").wait();
  Rpc barrier(std::string_view name, const BarrierOptions& options = {}) const;

  /// Flushes and, unless that fails, writes all tables as a new generation of a folder that every
  /// server sees. One worker calls it. The generation appears whole or not at all, and holds every
  /// write that was acknowledged before. Other calls go on, so for an exact cut, save between two
  /// barriers. `close`, `load` and `Table::drop` wait for it. `flush` and `barrier` don't, but
  /// report an unwatched one that has failed by then.
  ///
  ///     worker.save("ckpt", {.blob = std::to_string(step)}).wait().value();
  Rpc save(const std::filesystem::path& folder, const SaveOptions& options = {}) const;

  /// Gives the saved tables their saved rows and optimizer state, on any number of shards. One
  /// worker calls it. Tables that the job lacks are created. Those that it has keep their
  /// definitions, and must have the saved dim and kind of optimizer. Gives `not_found` if no save
  /// has finished there. While a server is dead, it waits for the replacement.
  ///
  /// All is verified before anything changes. A later failure, as of memory, has
  /// `may_have_applied`, and leaves the rows that it struck with `data_lost`.
  Result<Loaded> load(const std::filesystem::path& folder, const LoadOptions& options = {}) const;

  /// Has replacement servers stop giving `data_lost`, and start their rows afresh. It waits for
  /// them as `load` does.
  Status accept_loss(CallOptions options = {}) const;

  /// All workers, in the order of their ranks. In a standing cluster its calls fail.
  Group world() const;

  /// The workers with these ranks, in this order. This one must be among them. It takes no message,
  /// and the same list always gives the same group.
  Result<Group> group(std::vector<int> ranks) const;

  /// The call with this id, while it is pending or an Rpc holds it. Else `not_found`.
  Result<Rpc> find(std::uint64_t id) const;

  /// Has the worker's loop run `task` as it does a continuation. Never blocks.
  void post(std::function<void()> task) const;

  Statistics statistics() const;
  /// Where a scheduler that `join` started serves metrics, with the port that it got. Else empty.
  std::string metrics_address() const;

  /// Flushes and leaves the job. Calls that are still open end with `closed`. Closing again does
  /// nothing. If this process hosts nodes for a launcher, it then waits for the other workers to
  /// leave, however long unless a timeout is given.
  Status close(CallOptions options = {});

  /// Leaves within about a second, as failed. The job then takes this worker for dead, so that the
  /// others don't train on without it. After `close` it does nothing.
  void abort(std::string_view reason);

 private:
  friend struct detail::Starts;

  std::shared_ptr<Session> session_;
  int initial_exceptions_ = std::uncaught_exceptions();
};

/// Joins the job whose scheduler the settings or the environment name, and waits until all its
/// nodes are there. Under torchrun, mpirun or srun, each process brings a server and rank 0 the
/// scheduler. With no scheduler and no launcher, runs a whole job inside this process. If DMLC_ROLE
/// names another role, it plays that one, and gives `closed` when the job has ended well.
///
///     sw::Worker worker = sw::join().value();
Result<Worker> join(const Settings& settings = {}, const Extensions& extensions = {});

}  // namespace shardwire
