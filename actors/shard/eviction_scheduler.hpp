#pragma once

#include "actors/actor/actor.hpp"
#include "actors/shard/shard_state.hpp"

namespace shardwire {

/// Runs a shard's evictions in slices, once the requests that have arrived are served. So the calls
/// that add rows seldom wait for them.
class EvictionScheduler {
 public:
  /// The budget of one slice, which takes about half a millisecond.
  static constexpr std::size_t slice_visits = 262'144;

  EvictionScheduler(const Context& context, ShardState& state) : context_(context), state_(state) {}

  /// Call before a table's rows are used, so that they get the right time.
  void set_time(TableShard& table) const;
  /// Call after a request with so many keys. If eviction has fallen behind, this runs a slice at
  /// once, large enough to keep up. Never throws.
  void after_request(TableShard& table, std::size_t keys);
  /// Call when tables were created or loaded.
  void wake();
  void stop() {
    alarm_ = {};
    is_awake_ = false;
  }

 private:
  void run_slice();

  const Context& context_;
  ShardState& state_;
  std::uint64_t next_table_ = 0;  // The id at which the current round over the tables goes on.
  bool needs_another_round_ = false;
  bool is_awake_ = false;  // The alarm is set for the loop's next turn.
  Alarm alarm_;
};

}  // namespace shardwire
