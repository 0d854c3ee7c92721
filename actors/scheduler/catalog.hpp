#pragma once

#include <shardwire/table_definition.hpp>

#include "actors/scheduler/scheduler_state.hpp"

namespace shardwire {

/// The scheduler's list of tables. It passes each creation or drop on to every shard, and answers
/// the worker when all have confirmed. So all shards see the same changes in the same order.
class Catalog {
 public:
  explicit Catalog(SchedulerState& state) : state_(state) {}

  /// Takes a worker's request to open, find, list or drop tables. `advance` serves it.
  void add(Request&& request);
  /// Serves the requests that were added. Do not call it while a load is replacing tables.
  void advance();

  /// In order of name, including the tables that are still being created.
  std::vector<wire::TableEntry> entries() const;
  /// Whether the shards have confirmed every change.
  bool is_settled() const { return changes_.empty(); }

  /// For a load. Returns the table of that name if it exists. Otherwise reserves an id for `adopt`,
  /// and increments `new_tables`. Throws `Error` if there would be too many tables.
  wire::TableEntry plan(const TableDefinition& saved, std::size_t& new_tables);
  /// Adds a table that a load has created on the shards.
  void adopt(const wire::TableEntry& table);

  /// Records the workers' step counts from a checkpoint, for workers that join later.
  void resume_steps(const wire::Steps::Table& steps);
  wire::Steps loaded_steps() const;
  /// Counts one more step of a synchronous table.
  std::uint64_t next_step_number(std::uint64_t id) { return ++step_numbers_[id]; }

 private:
  struct Entry {
    std::uint64_t id;
    TableDefinition definition;
    std::uint64_t creation;  // The key of the change that creates it.
  };
  /// A creation or a drop that some shard has not confirmed.
  struct Change {
    FanOut shards;
    Waiters waiting;
  };
  struct Queued {
    Request request;
    std::unique_ptr<HeldRequest> held;
  };
  using Tables = std::map<std::string, Entry>;

  Status serve(const Request& request);
  Status open(const Request& request);
  Status drop(const Request& request);
  void answer_with(const Entry& entry, const Request& request);
  std::uint64_t remove(Tables::iterator entry);
  std::uint64_t start_change(const wire::Header& request, const std::string& created_name);
  void await_change(Change& change, const Request& request);

  SchedulerState& state_;
  std::vector<Queued> queue_;
  Tables tables_;
  std::map<std::uint64_t, Change> changes_;
  std::uint64_t next_id_ = first_table_stream;
  std::uint64_t last_change_ = 0;
  // By table id.
  std::map<std::uint64_t, wire::Steps::Table> loaded_steps_;
  std::map<std::uint64_t, std::uint64_t> step_numbers_;
};

}  // namespace shardwire
