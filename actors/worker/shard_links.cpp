#include "actors/worker/shard_links.hpp"

#include "actors/actor/addresses.hpp"
#include "proto/failure.hpp"

namespace shardwire {

Status ShardLinks::adopt(const wire::Roster& roster) {
  const auto shards = static_cast<std::uint32_t>(roster.shards_size());
  if (has_roster() && roster.routing_epoch() < directory_->epoch) return {};
  const bool is_new_epoch = !has_roster() || roster.routing_epoch() > directory_->epoch;
  if (!ShardMap::is_valid(roster.partitions(), shards, roster.owners()) ||
      (has_roster() && roster.partitions() != directory_->map.partitions()) ||
      (has_roster() && (is_new_epoch ? shards == 0 : shards != in_map_.size())))
    return {Code::protocol_error, "the scheduler sent an invalid list of shards"};

  Status status;
  in_map_.clear();
  for (const wire::Roster::Shard& shard : roster.shards()) {
    const Result<PeerId> peer = connect(shard);
    if (status.ok()) status = peer.status();
    in_map_.push_back(&links_[{shard.server(), shard.index()}]);
  }
  if (!is_new_epoch) return status;
  directory_ = std::make_shared<ShardDirectory>(
      roster.routing_epoch(), ShardMap(roster.partitions(), shards, roster.owners()));
  publish_sharing();
  published_.set(directory_);
  return status;
}

Result<PeerId> ShardLinks::connect(const wire::Roster::Shard& shard) {
  ShardLink& link = links_[{shard.server(), shard.index()}];
  if (link.peer != 0 && link.server_id == shard.server_id()) return link.peer;
  Result<PeerId> peer = connect_for_rows(endpoint_, shard.name(), shard.offer(), context_);
  if (peer.ok()) link = {peer.value(), shard.server_id(), link.peer};
  return peer;
}

void ShardLinks::forget_server(const wire::ServerDied& news) {
  for (auto& [shard, link] : links_) {
    if (shard.first != news.rank()) continue;
    endpoint_.expel(link.peer, from_wire(news.cause()));
    link.dead_peer = link.peer;
    link.sharing = Sharing::none;
  }
  publish_sharing();
}

void ShardLinks::on_new_route(const LinkChanged& change) {
  for (auto& [shard, link] : links_) {
    if (link.peer != change.peer) continue;
    link.sharing = endpoint_.describe(change.peer).sharing;
    publish_sharing();
    log_route(change, context_.log);
  }
}

void ShardLinks::publish_sharing() {
  for (std::size_t i = 0; i < in_map_.size(); ++i) directory_->sharing[i] = in_map_[i]->sharing;
}

// A request that was prepared for shared memory must fail if its shard has died since, and the
// replacement's link has no shared memory.
PeerId ShardLinks::peer_for(std::size_t shard, Sharing sharing) const {
  // A service call goes by the roster of the join. If that is outdated, no server has services.
  const ShardLink& link = *in_map_[std::min(shard, in_map_.size() - 1)];
  return sharing != Sharing::mapped || link.sharing == Sharing::mapped ? link.peer : link.dead_peer;
}

}  // namespace shardwire
