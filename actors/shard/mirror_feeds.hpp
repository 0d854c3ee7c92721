#pragma once

#include "actors/actor/actor.hpp"
#include "actors/shard/shard_state.hpp"

namespace shardwire {

/// A primary's side of the mirrors that follow its tables. Each has a feed, which the table's rows
/// own. So a table that is cleared or loaded has none, and its mirrors start over.
class MirrorFeeds {
 public:
  MirrorFeeds(const Context& context, ShardState& state) : context_(context), state_(state) {}

  /// Answers a `wire::Follow`. The table must have rows. Throws std::bad_alloc or `Error`.
  Frame serve(const Frame& request, RowTable& rows);
  void stop();

 private:
  /// Drops the feeds that were last used before `time`. Returns whether any may be left.
  bool drop_unused_since(Time time);
  void drop_unused_later();

  const Context& context_;
  ShardState& state_;
  std::optional<Alarm> next_sweep_;
};

}  // namespace shardwire
