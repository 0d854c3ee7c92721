#pragma once

#include <mutex>

#include "actors/actor/primary_links.hpp"
#include "actors/call/call.hpp"

namespace shardwire {

/// A worker dials and pings this many shards as it joins, which shows that its settings and its
/// network work. It dials the others on first use.
inline constexpr std::size_t shards_dialed_at_join = 4;

/// Workers of consecutive ranks take consecutive runs of shards.
inline bool is_dialed_at_join(std::size_t shard, std::size_t shards, std::size_t rank) {
  return (shard + shards - (rank * shards_dialed_at_join % shards)) % shards <
         shards_dialed_at_join;
}

/// Gives any thread a worker's newest `ShardDirectory`.
class CurrentShards {
 public:
  /// Null until the worker has joined.
  Shards get() const {
    const std::scoped_lock lock(mutex_);
    return shards_;
  }
  std::size_t count() const { return count_; }

  void set(Shards shards) {
    const std::scoped_lock lock(mutex_);
    count_ = shards->map.shards();
    shards_ = std::move(shards);
  }

 private:
  mutable std::mutex mutex_;
  Shards shards_;
  std::atomic<std::size_t> count_ = 0;
};

/// A worker's links to the shards.
class ShardLinks {
 public:
  ShardLinks(const Context& context, Endpoint& endpoint, CurrentShards& published)
      : context_(context), endpoint_(endpoint), published_(published) {}

  /// Routes by the roster from now on, unless it is outdated.
  Status adopt(const wire::Roster& roster);
  /// Sends the open and later requests for these shards to their new primaries.
  void adopt(const wire::Primaries& primaries);
  /// The peer for a shard. `policy` applies if it is a new one.
  Result<PeerId> connect(const wire::Roster::Shard& shard,
                         Channel::DialPolicy policy = Channel::DialPolicy::listener_is_up);
  /// Fails the open and later requests to a server that has died or left.
  void forget_server(const wire::ServerDied& news);
  /// With replicas, goes on dialing a server that never answered. It may only have been frozen.
  void on_lost(PeerId peer);
  void on_new_route(const LinkChanged& change);

  void set_rank(std::uint32_t rank) { primaries_.set_rank(rank); }
  bool has_roster() const { return directory_ != nullptr; }
  /// These need a roster.
  const ShardDirectory& directory() const { return *directory_; }
  /// Sends a request to whoever serves that shard. `sharing` is what it assumes of the link.
  Ticket send(std::size_t shard, Outgoing&& request, Sharing sharing = Sharing::none);

 private:
  struct ShardLink {
    PeerId peer = 0;
    PeerId dead_peer = 0;  // Its last dead predecessor. Requests to that fail with the reason.
    Sharing sharing = Sharing::none;
    wire::Roster::Shard where{};
    Alarm redial{};
    bool was_up = false;
  };

  struct Shard {
    ShardId id;
    ShardLink* home;
  };

  const ShardLink* link_of(const Shard& shard) const;
  Sharing sharing_of(const Shard& shard) const;
  void publish_sharing();
  void redial(ShardLink& link);

  const Context& context_;
  Endpoint& endpoint_;
  CurrentShards& published_;
  /// By rank and index. A shard's link stays even while it has no partitions, because a shard that
  /// is dialed anew would still remember our old sequence numbers.
  std::map<std::pair<std::uint32_t, std::uint32_t>, ShardLink> links_;
  std::vector<Shard> in_map_;
  bool is_replicated_ = false;
  PrimaryLinks primaries_{context_, endpoint_};
  std::map<ShardId, const ShardLink*> primary_hosts_;
  std::shared_ptr<ShardDirectory> directory_;
};

}  // namespace shardwire
