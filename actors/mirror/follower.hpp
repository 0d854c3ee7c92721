#pragma once

#include <list>
#include <set>

#include "actors/mirror/mirror_links.hpp"
#include "actors/mirror/shard_source.hpp"
#include "actors/protocol/replication.hpp"

namespace shardwire {

/// Keeps one mirror fresh. It asks each shard for changes, and asks the scheduler where the rows
/// are whenever a shard fails or is slow. It never gives up. docs/serving.md has the protocol.
class Follower : public std::enable_shared_from_this<Follower> {
 public:
  Follower(const Context& context, MirrorLinks& links, std::shared_ptr<MirroredTable> table)
      : context_(context), links_(links), table_(std::move(table)) {}

  const MirroredTable* table() const { return table_.get(); }
  /// Starts a pass on each shard that has none running, and retries what has failed.
  void poll();
  void add(std::shared_ptr<MirrorWait> wait);
  void end_waits(const Status& cause);
  /// Lets the shards forget the mirror.
  void unsubscribe();

 private:
  struct Shard {
    ShardSource source;
    wire::Roster::Shard host{};
    wire::Addressee addressee{};  // Only with replicas.
    std::uint64_t open = 0;       // The number of the open request, if there is one.
    Time sent{};
    bool is_overdue = false;  // The pass was still running when the next was due.
    Status last_failure{};    // Why the last request failed.
    Time next_attempt{};
  };

  struct Wait {
    std::shared_ptr<MirrorWait> user;
    Time since;
    Time needs;  // The freshness that ends it. `never` until its step has been taken.
    Alarm deadline{};
  };

  /// A continuation that is skipped if this follower has ended.
  MirrorLinks::Then then(MirrorLinks::Then handler);
  Time time_of_retry() const;

  void locate();
  void on_location(Time asked, const Reply& reply);
  void adopt_table(const wire::TableEntry& entry, std::uint32_t partitions);
  void adopt_roster(const wire::Roster& roster);
  static void set_primary(Shard& shard, ShardId id, const wire::Roster& roster,
                          const wire::Roster::Shard& home);

  wire::Header request_for(const Shard& shard, wire::Follow follow) const;
  void ask(ShardId id, Shard& shard);
  void on_changes(ShardId id, std::uint64_t number, const Reply& reply);
  void await_first_row(ShardId id, Shard& shard, const wire::RowChanges& changes);
  void store(const Frame& batch);
  void start_over(ShardId id, const Status& cause);

  void publish_freshness();
  Status last_failure() const;
  void report_failure();
  Status timeout_of(const Wait& wait) const;

  const Context& context_;
  MirrorLinks& links_;
  std::shared_ptr<MirroredTable> table_;
  std::uint64_t feed_ = context_.loop.random();

  std::uint64_t table_id_ = 0;
  RowFormat stored_;
  std::uint64_t epoch_ = 0;
  std::uint64_t steps_ = 0;
  std::map<ShardId, Shard> shards_;
  std::set<std::uint64_t> servers_;  // Their ids.
  bool has_former_rows_ = false;     // The mirror's rows are a checkpoint's, or an earlier table's.
  std::uint64_t last_request_ = 0;

  bool needs_location_ = true;
  bool is_locating_ = false;
  Time next_location_;
  Status location_failure_;

  std::list<Wait> waits_;
  std::optional<Time> trouble_since_;
  std::optional<Code> reported_;
  bool has_warned_of_clamping_ = false;
};

}  // namespace shardwire
