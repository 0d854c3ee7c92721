#pragma once

#include "actors/shard/disposal.hpp"
#include "actors/shard/loader.hpp"
#include "actors/shard/table_walk.hpp"

namespace shardwire {

/// Commits a load on a shard that has replicas. The loaded tables stay busy until the backups have
/// been sent their rows. A primary that has taken over meanwhile prepares the load first.
class ReplicatedLoad {
 public:
  ReplicatedLoad(const Context& context, ShardState& state, Loader& loader, Recorder& recorder,
                 Disposal& disposal)
      : context_(context),
        state_(state),
        loader_(loader),
        recorder_(recorder),
        disposal_(disposal) {}

  /// `then` runs once no table is busy with the load. Its reply must be sent at once.
  void commit(const wire::PrepareLoad& plan, Loader::Then then);
  bool is_running() const { return then_ != nullptr; }
  /// Call after each message.
  void advance();
  void stop();

 private:
  void replace_rows();
  void start_walk();
  void send_next();
  void finish();

  const Context& context_;
  ShardState& state_;
  Loader& loader_;
  Recorder& recorder_;
  Disposal& disposal_;
  std::deque<std::uint64_t> tables_;
  bool merges_ = false;
  Loader::Then then_;
  Status outcome_;
  Frame reply_;
  std::optional<TableWalk> walk_;
  bool is_scheduled_ = false;
  Alarm next_;
};

}  // namespace shardwire
