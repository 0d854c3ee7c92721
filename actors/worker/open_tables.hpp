#pragma once

#include <shardwire/wire.pb.h>

#include <atomic>
#include <map>
#include <mutex>

#include "storage/schema/definition.hpp"

namespace shardwire {

/// What all of a worker's handles to one table share.
struct OpenTable {
  OpenTable(std::uint64_t its_id, TableDefinition its_definition, std::uint64_t updates_so_far)
      : id(its_id),
        definition(std::move(its_definition)),
        learning_rate(learning_rate_of(definition.optimizer)),
        updates(updates_so_far) {}

  const std::uint64_t id;
  const TableDefinition definition;
  std::atomic<float> learning_rate;
  std::atomic<std::uint64_t> updates;
  std::atomic<bool> has_staged = false;  ///< Since the last step.
  /// The worker came after others, and has yet to ask the shards for the furthest count of updates.
  std::atomic<bool> must_catch_up = false;

  bool is_synchronous() const { return definition.consistency == Consistency::synchronous; }
};

/// The tables that a worker has opened, by id. Any thread may use it.
class OpenTables {
 public:
  void enter_job(const wire::Roster& roster);
  std::shared_ptr<OpenTable> open(std::uint64_t id, const TableDefinition& definition);
  /// The table was dropped. Its handles keep what they share.
  void forget(std::uint64_t id);

  /// Has the count of updates go on from a checkpoint's, also for tables that are opened later.
  void resume(const wire::Steps& steps);

  /// Those that were updated since this was last asked.
  wire::Step take_staged();
  void put_back(const wire::Step& step);

 private:
  std::mutex mutex_;
  std::uint32_t rank_ = 0;
  bool is_client_ = false;  // Of a standing cluster.
  bool is_replacement_ = false;
  std::map<std::uint64_t, std::shared_ptr<OpenTable>> tables_;
  std::map<std::uint64_t, std::uint64_t> loaded_updates_;
};

}  // namespace shardwire
