#pragma once

#include "actors/shard/backup.hpp"
#include "actors/shard/copy_builder.hpp"
#include "actors/shard/primary.hpp"

namespace shardwire {

/// A shard actor's copy of one shard, in a job with replicas. It is a primary, a backup or nothing,
/// as the scheduler's newest `wire::Chain` says.
class Replica {
 public:
  Replica(ShardHost& host, ShardId shard) : host_(host), shard_(shard) {}
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;

  /// The newest term that the scheduler has told us of. A request of a later one must wait.
  std::uint64_t term() const { return term_; }
  /// Null unless this copy is the primary.
  Primary* primary() const { return primary_.get(); }

  void configure(const wire::Chain& order);
  void on(Request& request);
  /// Call after each message.
  void advance();
  /// Drops the copy.
  void remove();

 private:
  void create(const wire::Chain& order);
  void become_primary(const wire::Chain& order);
  void retire_primary();
  void free_retired();

  ShardHost& host_;
  ShardId shard_;
  std::uint64_t term_ = 0;
  std::uint64_t since_ = 0;
  std::uint64_t addressed_term_ = 0;  // What requests or records must name.
  std::uint64_t handover_term_ = 0;   // Set until it has reported that it is ready.
  Disposal disposal_{host_.context};
  std::shared_ptr<ShardState> state_;
  std::optional<Chain> chain_;
  std::optional<Backup> backup_;
  std::unique_ptr<Primary> primary_;
  std::optional<CopyBuilder> builder_;
  /// Former primaries, whose file operations may still be running.
  std::vector<std::unique_ptr<Primary>> retired_;
  Alarm next_sweep_;
};

}  // namespace shardwire
