#include "actors/worker/shard_links.hpp"

#include <algorithm>

#include "actors/actor/addresses.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

Channel::DialPolicy dial_policy(bool at_once) {
  return at_once ? Channel::DialPolicy::listener_is_up : Channel::DialPolicy::on_first_use;
}

}  // namespace

Status ShardLinks::adopt(const wire::Roster& roster) {
  const auto shards = static_cast<std::uint32_t>(roster.shards_size());
  if (has_roster() && roster.routing_epoch() < directory_->epoch) return {};
  const bool is_new_epoch = !has_roster() || roster.routing_epoch() > directory_->epoch;
  if (!ShardMap::is_valid(roster.partitions(), shards, roster.owners()) ||
      (has_roster() && roster.partitions() != directory_->map.partitions()) ||
      (has_roster() && (is_new_epoch ? shards == 0 : shards != in_map_.size())))
    return {Code::protocol_error, "the scheduler sent an invalid list of shards"};

  Status status;
  is_replicated_ = roster.has_primaries();
  in_map_.clear();
  for (const wire::Roster::Shard& shard : roster.shards()) {
    in_map_.push_back({shard_id(shard), &links_[{shard.server(), shard.index()}]});
    if (is_replicated_ && !shard.has_offer()) continue;
    const Result<PeerId> peer = connect(
        shard, dial_policy(is_dialed_at_join(in_map_.size() - 1, shards, primaries_.rank())));
    if (status.ok()) status = peer.status();
  }
  if (is_new_epoch)
    directory_ = std::make_shared<ShardDirectory>(
        roster.routing_epoch(), ShardMap(roster.partitions(), shards, roster.owners()));
  adopt(roster.primaries());
  published_.set(directory_);
  return status;
}

void ShardLinks::adopt(const wire::Primaries& primaries) {
  for (wire::Primaries::Primary primary : primaries.primaries()) {
    if (!primaries_.is_news(primary)) continue;
    primary_hosts_.erase(primary.shard());
    PeerId peer = 0;
    if (primary.has_host()) {
      const Result<PeerId> dialed =
          connect(primary.host(), dial_policy(in_map_.size() <= shards_dialed_at_join));
      if (!dialed.ok()) *primary.mutable_outage() = to_wire(dialed.status());
      peer = dialed.ok() ? dialed.value() : 0;
      primary_hosts_[primary.shard()] = &links_[{primary.host().server(), primary.host().index()}];
    }
    primaries_.adopt(primary, peer);
  }
  publish_sharing();
}

Result<PeerId> ShardLinks::connect(const wire::Roster::Shard& shard, Channel::DialPolicy policy) {
  ShardLink& link = links_[{shard.server(), shard.index()}];
  if (link.peer != 0 && link.where.server_id() == shard.server_id()) return link.peer;
  Result<PeerId> peer = connect_to_shard(endpoint_, shard, context_, policy);
  if (!peer.ok()) return peer;
  link = {peer.value(), link.peer, Sharing::none, shard};
  return peer;
}

void ShardLinks::forget_server(const wire::ServerDied& news) {
  for (auto& [shard, link] : links_) {
    if (shard.first != news.rank()) continue;
    endpoint_.expel(link.peer, from_wire(news.cause()));
    link.dead_peer = link.peer;
    link.redial = {};
    link.sharing = Sharing::none;
  }
  publish_sharing();
}

void ShardLinks::on_lost(PeerId peer) {
  if (!is_replicated_ || endpoint_.describe(peer).revision != 0) return;
  for (auto& [shard, link] : links_) {
    if (link.peer != peer || link.dead_peer == peer) continue;
    link.redial = context_.at(context_.loop.now() + std::chrono::seconds(1),
                              [this, &lost = link] { redial(lost); });
  }
}

void ShardLinks::redial(ShardLink& link) {
  const Result<PeerId> peer = connect_to_shard(endpoint_, link.where, context_);
  if (!peer.ok()) return;
  link.peer = peer.value();
  for (const auto& [shard, host] : primary_hosts_) {
    if (host == &link) primaries_.redirect(shard, link.peer);
  }
}

void ShardLinks::on_new_route(const LinkChanged& change) {
  for (auto& [shard, link] : links_) {
    if (link.peer != change.peer) continue;
    link.sharing = endpoint_.describe(change.peer).sharing;
    link.was_up = true;
    publish_sharing();
    log_route(change, context_.log);
  }
}

// Null while a replicated shard has no primary.
const ShardLinks::ShardLink* ShardLinks::link_of(const Shard& shard) const {
  if (!is_replicated_) return shard.home;
  const auto host = primary_hosts_.find(shard.id);
  return host == primary_hosts_.end() ? nullptr : host->second;
}

Sharing ShardLinks::sharing_of(const Shard& shard) const {
  const ShardLink* link = link_of(shard);
  return link == nullptr ? Sharing::none : link->sharing;
}

void ShardLinks::publish_sharing() {
  if (!has_roster()) return;  // The scheduler's request to ping a shard can overtake its welcome.
  for (std::size_t i = 0; i < in_map_.size(); ++i) directory_->sharing[i] = sharing_of(in_map_[i]);
  const auto is_undialed = [this](const Shard& shard) {
    const ShardLink* link = link_of(shard);
    return link != nullptr && !link->was_up;
  };
  directory_->may_share_later = in_map_.size() > shards_dialed_at_join &&
                                *context_.settings.transport != "tcp" &&
                                std::ranges::any_of(in_map_, is_undialed);
}

Ticket ShardLinks::send(std::size_t shard, Outgoing&& request, Sharing sharing) {
  // A service call goes by the roster of the join. If that is outdated, no server has services.
  const Shard& target = in_map_[std::min(shard, in_map_.size() - 1)];
  if (is_replicated_ && !request.frame.header.has_service_call()) {
    if (sharing == Sharing::mapped && sharing_of(target) != sharing) request.frame.loan = {};
    return primaries_.request(target.id, std::move(request));
  }
  // A request that was prepared for shared memory must fail if its shard has died since, and the
  // replacement's link has no shared memory.
  const ShardLink& link = *target.home;
  const bool suits_link = sharing != Sharing::mapped || link.sharing == Sharing::mapped;
  return endpoint_.request(suits_link ? link.peer : link.dead_peer, std::move(request));
}

}  // namespace shardwire
