#pragma once

#include <shardwire/barrier_options.hpp>
#include <shardwire/checkpoint_options.hpp>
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

/// This program's membership in a job, from `join`. Thread-safe. Methods that contact other nodes
/// and return no `Rpc` block, so in a continuation they fail with `would_deadlock`. Tables and Rpcs
/// may outlive the worker, and then give `closed`. A moved-from worker may only be assigned to or
/// destroyed.
class Worker {
 public:
  /// Internal: use `join`.
  explicit Worker(std::shared_ptr<Session> session) : session_(std::move(session)) {}
  Worker(Worker&& other) noexcept = default;
  Worker& operator=(Worker&& other) noexcept;
  /// Calls `close` and logs any error. During exception unwinding, calls `Worker::abort` instead.
  ~Worker();

  /// This worker's number, from 0. Unique among the workers currently in the job, or in its team.
  int rank() const;
  /// How many workers the job or this worker's team has. 0 for other clients of a standing cluster.
  int size() const;
  /// The `team` setting that this worker joined with. Empty if it is in no team.
  const std::string& team() const;
  /// How many calls of `step` have been applied, including those of earlier teams of this name. A
  /// load of the trained tables sets it to the checkpoint's count.
  std::uint64_t steps() const;

  /// Opens a table, creating it if necessary. Fails with `conflict` if a table of that name has a
  /// different definition.
  ///
  ///     sw::Table items = worker.table({.name = "items", .dim = 64}).value();
  Result<Table> table(const TableDefinition& definition, CallOptions options = {}) const;

  /// Starts a table afresh: creates it empty, and drops any table that had its name. If the new one
  /// cannot be created, the old one stays. In a job with several workers, all must call it.
  Result<Table> replace_table(const TableDefinition& definition, CallOptions options = {}) const;

  /// Opens an existing table, or fails with `not_found`.
  Result<Table> find_table(std::string_view name, CallOptions options = {}) const;

  /// The definitions of the tables in this worker's namespace, sorted by name.
  Result<std::vector<TableDefinition>> tables(CallOptions options = {}) const;

  /// The `namespace` setting that this worker joined with. Empty for the default namespace.
  const std::string& name_space() const;
  /// The cluster's namespaces that have tables, sorted.
  Result<std::vector<std::string>> namespaces(CallOptions options = {}) const;
  /// Drops all tables of a namespace. For a namespace other than this worker's, fails with `busy`
  /// while a worker is in it, and with `not_found` if it has no tables.
  Status drop_namespace(std::string_view name, CallOptions options = {}) const;

  /// Returns a client of the named service, without contacting it. `Request` and `Reply` must be
  /// the service's message types. `routing` applies to keyed calls.
  template <class Request, class Reply>
  Client<Request, Reply> service(std::string name, KeyRouting routing = {}) const {
    return {session_, std::move(name), std::move(routing)};
  }

  /// The nodes that have died and not been replaced, in the order of their deaths.
  Result<std::vector<NodeId>> dead_nodes(CallOptions options = {}) const;

  /// Allocates `count` slots of `dim` floats each, filled with zeros.
  Result<Slots> slots(std::size_t count, std::size_t dim) const;

  /// Pulls from, or updates, several tables in one call. If any batch is invalid, nothing is sent.
  /// `PullOptions::found` must be empty.
  ///
  ///     worker.pull({{users, ids, rows}, {tags, sw::Bags{keys, offsets}, vectors}});
  Rpc pull(const std::vector<TableBatch<float>>& batches, const PullOptions& options = {}) const;
  Rpc update(const std::vector<TableBatch<const float>>& batches,
             const WireOptions& options = {}) const;

  /// Applies the staged updates of synchronous tables. First flushes and waits for this worker's
  /// saves. Once every worker has called `step` or left, their updates are summed in rank order and
  /// applied. Until then no call sees them, not even a save, and a worker that dies loses its own.
  /// Of the workers that updated a table, the lowest rank sets its learning rate for the step.
  ///
  /// Later calls on synchronous tables wait for the step, and fail if it fails. A failed step can
  /// be retried unless its status has `may_have_applied`.
  Rpc step(CallOptions options = {}) const;

  /// Ends when all of this worker's earlier writes and steps have ended.
  Rpc flush(CallOptions options = {}) const;

  /// Flushes, then waits for the other participants to enter the barrier `name`. Each use of a name
  /// is a new round. If a caller times out, cancels or dies, that round fails for everyone.
  ///
  ///     sw::Status status = worker.barrier("epoch").wait();
  Rpc barrier(std::string_view name, const BarrierOptions& options = {}) const;

  /// Saves at an exact cut: waits until all workers have called it and their writes have ended, and
  /// then saves as `save` does, with worker 0's `folder` and `options`. All get the same status. In
  /// a standing cluster it waits only for its team.
  ///
  ///     worker.checkpoint("ckpt", {.state = {{"dense", weights}}}).value();
  Status checkpoint(const std::filesystem::path& folder, const SaveOptions& options = {}) const;

  /// The counterpart of `checkpoint`, which all workers call: loads as `load` does, and gives each
  /// worker the result. Gives nothing if no save has finished in `folder`.
  ///
  ///     if (auto loaded = worker.resume("ckpt").value()) weights = loaded->state.at("dense");
  Result<std::optional<Loaded>> resume(const std::filesystem::path& folder,
                                       const LoadOptions& options = {}) const;

  /// Flushes and, if that succeeds, saves tables and state as a new checkpoint generation in
  /// `folder`, which every server must be able to access. Call it on one worker only. The
  /// generation appears atomically, and contains every write acknowledged before the save. Other
  /// calls continue meanwhile, so for a consistent snapshot use `checkpoint`.
  ///
  /// `close`, `load` and `Table::drop` wait for a running save. `flush` and `barrier` do not, but
  /// they return the error of a save that has already failed without anyone seeing it.
  ///
  ///     worker.save("ckpt", {.blob = std::to_string(step)}).wait().value();
  Rpc save(const std::filesystem::path& folder, const SaveOptions& options = {}) const;

  /// Restores the saved tables' rows and optimizer state, onto any number of shards. Call it on one
  /// worker only. Missing tables are created. Existing tables keep their definitions, and must have
  /// the saved dim and, to get optimizer state, the saved kind of optimizer. Fails with `not_found`
  /// if `folder` has no finished save. If a server is dead, waits for its replacement.
  ///
  /// All that is read is verified before anything changes. A later failure, such as running out of
  /// memory, sets `may_have_applied`, and calls on the affected rows then fail with `data_lost`.
  Result<Loaded> load(const std::filesystem::path& folder, const LoadOptions& options = {}) const;

  /// Gives up this namespace's rows that were lost with dead servers: their replacements stop
  /// failing with `data_lost`, and initialize those rows anew. Like `load`, waits for the
  /// replacements.
  Status accept_loss(CallOptions options = {}) const;

  /// The group of all workers, in rank order. In a standing cluster, that needs a team.
  Group world() const;

  /// The group of the workers in `ranks`, in that order, which must include this worker. Sends no
  /// messages. The same list always gives the same group.
  Result<Group> group(std::vector<int> ranks) const;

  /// Returns the call with this `Rpc::id` if it is pending or still has an Rpc, else `not_found`.
  Result<Rpc> find(std::uint64_t id) const;

  /// Runs `task` on the worker's event loop, under the rules of `Rpc::then`. Never blocks.
  void post(std::function<void()> task) const;

  Statistics statistics() const;
  /// The metrics endpoint's address, if `join` started a scheduler that has one. Otherwise empty.
  std::string metrics_address() const;

  /// Flushes and leaves the job. Pending calls fail with `closed`. A second `close` does nothing.
  /// If this process hosts a server or the scheduler under a launcher, it then waits for the other
  /// workers to leave, indefinitely unless `options.timeout` is set.
  Status close(CallOptions options = {});

  /// Leaves the job as failed, within about a second. The job treats this worker as dead, so that
  /// the others do not keep training without it. Does nothing after `close`.
  void abort(std::string_view reason);

 private:
  friend class AllWorkers;
  friend struct detail::Starts;
  friend struct detail::Training;

  std::shared_ptr<Session> session_;
  int initial_exceptions_ = std::uncaught_exceptions();
};

/// Joins the job whose scheduler is named in the settings or the environment, and waits for all of
/// its nodes. Under torchrun, mpirun or srun, each process also hosts a server, and rank 0 the
/// scheduler. With no scheduler and no launcher, runs a whole job inside this process. If DMLC_ROLE
/// is "server" or "scheduler", runs that node instead, and returns `closed` once the job succeeds.
///
///     sw::Worker worker = sw::join().value();
Result<Worker> join(const Settings& settings = {}, const Extensions& extensions = {});

}  // namespace shardwire
