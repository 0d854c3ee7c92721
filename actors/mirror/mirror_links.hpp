#pragma once

#include "actors/actor/actor.hpp"
#include "storage/memory/segment_pool.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// The links of a process's mirrors to one job. A link that breaks or stops answering is dropped,
/// with all its requests, and the next request dials a new one.
class MirrorLinks {
 public:
  using Then = std::function<void(Reply&)>;

  MirrorLinks(const Context& context, Address scheduler);

  /// `then` runs exactly once, in the actor.
  void ask_scheduler(wire::Header request, Then then);
  void ask_shard(const wire::Roster::Shard& host, wire::Header request, Then then);
  void close(const Status& cause) { endpoint_.close(cause); }

 private:
  struct ShardLink {
    PeerId peer = 0;
    std::uint64_t server_id = 0;
  };

  bool is_usable(PeerId peer) const;
  void send(PeerId peer, wire::Header request, Then then);

  const Context& context_;
  Address scheduler_address_;
  Endpoint endpoint_;
  SegmentPool pool_{std::size_t{64} << 20U};  // Shards on this host write their rows into it.
  PeerId scheduler_ = 0;
  bool may_try_user_token_ = context_.settings.read_token->empty();
  std::map<std::pair<std::uint32_t, std::uint32_t>, ShardLink> shards_;  // By rank and index.
};

}  // namespace shardwire
