#pragma once

#include <shardwire/table_definition.hpp>

#include "actors/scheduler/scheduler_state.hpp"

namespace shardwire {

/// The scheduler's list of tables. It passes each creation or drop on to every shard, and answers
/// the worker when all have confirmed. So all shards see the same changes in the same order.
class Catalog {
 public:
  struct Table {
    std::uint64_t id;
    std::string name_space;
    TableDefinition definition;
    std::uint32_t shards;
    std::uint64_t creation = 0;  ///< The key of the change that creates it.
    bool was_opened = false;  ///< False if a load created it, and no worker has asked for it yet.
    std::set<PeerId> clients{};  ///< In a standing cluster, the workers that have opened it.

    wire::TableEntry entry() const;
  };

  explicit Catalog(SchedulerState& state);

  /// Takes a worker's request about tables or namespaces. `advance` serves it.
  void add(const std::string& name_space, Request&& request);
  /// Serves the requests that were added. Do not call it while a load is replacing tables, or rows
  /// are moving.
  void advance();

  /// Tells a mirror where a table's rows are.
  void locate(const Request& request) const;

  // The next three functions include the tables that are still being created.
  /// Null if there is no such table.
  const Table* find(const std::string& name_space, const std::string& name) const;
  /// In order of name.
  std::vector<const Table*> tables_in(const std::string& name_space) const;
  std::vector<const Table*> all_tables() const;
  std::vector<wire::TableEntry> all_entries() const;
  /// Whether the shards have confirmed every change.
  bool is_settled() const { return changes_.empty(); }
  bool is_idle() const { return is_settled() && queue_.empty(); }

  void drop_all();

  /// For a load. Returns the table of that name if it exists. Otherwise reserves an id for `adopt`,
  /// and increments `new_tables`. Throws `Error` if there would be too many tables.
  Table plan(const std::string& name_space, const TableDefinition& saved, std::size_t& new_tables);
  /// Adds a table that a load has created on the shards.
  void adopt(const Table& table) { tables_.try_emplace(full_name(table), table); }

  /// Records the workers' step counts from a checkpoint, for workers that join later.
  void resume_steps(const wire::Steps::Table& steps);
  wire::Steps loaded_steps() const;
  /// The namespace's tables that steps have changed. If none is known, its synchronous ones, or
  /// else all.
  std::vector<const Table*> stepped_tables_in(const std::string& name_space) const;
  /// Counts one more step of a synchronous table.
  std::uint64_t next_step_number(std::uint64_t id) { return ++step_numbers_[id]; }
  void set_next_step_number(std::uint64_t id, std::uint64_t number) {
    step_numbers_[id] = number - 1;
  }
  /// Tells the job's steps apart, whichever team takes them.
  std::uint64_t next_step_id() { return ++last_step_id_; }

  void store(stored::Catalog& stored) const;
  void store(stored::StepCounts& stored) const;
  /// Sends the changes again that the shards had not confirmed. A replacement starts over instead.
  void restore(const stored::Catalog& stored);
  void restore(const stored::StepCounts& stored);

 private:
  /// A creation, a replacement or a drop that some shard has not confirmed.
  struct Change {
    FanOut shards;
    Waiters waiting;
    std::optional<Table> replacement;  // It is not in `tables_` until all shards have created it.
    std::optional<wire::TableEntry> dropped;  // Its id and namespace.
  };
  struct Queued {
    std::string name_space;
    Request request;
    std::unique_ptr<HeldRequest> held;
  };
  using Tables = std::map<std::pair<std::string, std::string>, Table>;  // By namespace and name.

  static Tables::key_type full_name(const Table& table) {
    return {table.name_space, table.definition.name};
  }

  void serve(const Queued& queued);
  void open(const Queued& queued);
  void replace(const Queued& queued);
  void drop(const Request& request);
  void drop_namespace(const Queued& queued);
  void list(const Queued& queued);

  /// Reserves an id. Throws `Error` if the job's shards cannot share the table's limits.
  Table table_with_new_id(const std::string& name_space, const TableDefinition& definition);
  Table new_table(const std::string& name_space, const TableDefinition& definition);
  void warn_if_renamed(PeerId creator, const Table& created) const;
  void warn_if_never_saved(PeerId creator, const Table& created) const;
  void warn_of_uneven_shares(PeerId creator, const Table& created) const;
  void warn_of_replacement(const Table& old, const Table& replacement) const;
  void answer_with(Table& table, const Request& request);
  /// Forgets a table, and tells the workers. The shards must still drop it.
  void forget(std::uint64_t id);
  void start_creation(const Table& table);
  std::uint64_t start_drop(std::uint64_t id, std::string name_space);
  void ask_shards(std::uint64_t change, const wire::Header& request,
                  std::function<void(const Status&)> then);
  void end_change(std::uint64_t change, const Status& status, const Frame& reply);
  void await_change(std::uint64_t change, const Request& request);

  SchedulerState& state_;
  std::vector<Queued> queue_;
  Tables tables_;
  std::map<std::uint64_t, Change> changes_;
  std::uint64_t next_id_ = first_table_stream;
  std::uint64_t last_change_ = 0;
  std::uint64_t last_step_id_ = 0;
  /// The drops that a restart has interrupted, whose requests will come again.
  std::vector<wire::TableEntry> interrupted_drops_;
  // By table id.
  std::map<std::uint64_t, wire::Steps::Table> loaded_steps_;
  std::map<std::uint64_t, std::uint64_t> step_numbers_;
};

}  // namespace shardwire
