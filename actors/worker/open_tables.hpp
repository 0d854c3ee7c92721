#pragma once

#include <shardwire/wire.pb.h>

#include <atomic>
#include <map>
#include <mutex>

#include "storage/schema/definition.hpp"

namespace shardwire {

inline std::uint32_t cluster_rank_in(const wire::Roster& roster) {
  return roster.team().first_rank() + roster.rank();
}

/// What all of a worker's handles to one table share.
struct OpenTable {
  OpenTable(std::uint64_t table_id, TableDefinition table, std::uint64_t updates_so_far)
      : id(table_id),
        definition(std::move(table)),
        learning_rate(learning_rate_of(definition.optimizer)),
        updates(updates_so_far) {}

  const std::uint64_t id;
  const TableDefinition definition;
  std::atomic<float> learning_rate;
  std::atomic<std::uint64_t> updates;
  std::atomic<std::uint64_t> write_number = 0;  ///< As in `wire::Batch`.
  std::atomic<bool> has_staged = false;         ///< It was updated since the last step.
  // These two go with the next step of a synchronous table, as `wire::Step::Table` describes.
  std::atomic<float> step_scale = 1;
  std::atomic<std::uint64_t> step_number = 0;
  /// Others trained the table before this worker joined, so it must ask the shards for `updates`.
  std::atomic<bool> must_catch_up = false;
  std::atomic<bool> has_warned_of_step_count = false;
  std::atomic<bool> has_warned_of_batch_size = false;

  bool is_synchronous() const { return definition.consistency == Consistency::synchronous; }
};

/// The tables that a worker has opened, by id. Any thread may use it.
class OpenTables {
 public:
  void enter_job(const wire::Roster& roster, std::uint64_t random);
  std::shared_ptr<OpenTable> open(std::uint64_t id, const TableDefinition& definition);
  /// Null if the table is not open, or was dropped.
  std::shared_ptr<OpenTable> find(std::uint64_t id);
  /// Call when the table was dropped. Existing handles keep their `OpenTable`.
  void forget(std::uint64_t id);

  /// Restores the update counts from a checkpoint, also for tables that are opened later.
  void resume(const wire::Steps& steps);

  /// Returns the synchronous tables that were updated since the last call.
  wire::Step take_staged();
  /// Undoes `take_staged`, after a step that failed.
  void put_back(const wire::Step& step);

  /// The name of a table that has staged updates, if this worker has never called `step`.
  std::optional<std::string> staged_before_any_step();
  std::atomic<bool> has_stepped = false;

  /// How many steps this worker's team has taken.
  std::atomic<std::uint64_t> team_steps = 0;

 private:
  std::mutex mutex_;
  std::uint32_t rank_ = 0;
  bool is_client_ = false;  // It is in a standing cluster.
  bool is_replacement_ = false;
  std::uint64_t first_write_number_ = 0;
  std::map<std::uint64_t, std::shared_ptr<OpenTable>> tables_;
  std::map<std::uint64_t, std::uint64_t> loaded_updates_;
};

}  // namespace shardwire
