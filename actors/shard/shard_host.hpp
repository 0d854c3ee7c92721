#pragma once

#include "actors/actor/actor.hpp"
#include "actors/shard/shard_state.hpp"
#include "storage/memory/segment_pool.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// What a shard actor shares with the copies of shards that it holds.
class ShardHost {
 public:
  ShardHost(const Context& actor, const detail::Additions& extensions,
            std::shared_ptr<MemoryLimit> memory)
      : context(actor), extensions_(extensions), memory_(std::move(memory)) {}

  std::shared_ptr<ShardState> new_state(std::uint32_t partitions) const {
    return std::make_shared<ShardState>(
        ShardState{*context.settings.data_dir, extensions_, memory_, partitions});
  }
  /// The link to another shard actor, or to this one. Throws `Error`.
  PeerId peer_for(const wire::Roster::Shard& host);

  const Context& context;
  Endpoint endpoint{context.loop, *context.settings.token, context.self};
  PeerId scheduler = 0;
  const SegmentPool record_pool{std::size_t{16} << 20U};

 private:
  struct Dialed {
    PeerId peer = 0;
    std::uint64_t server_id = 0;
  };

  const detail::Additions& extensions_;
  std::shared_ptr<MemoryLimit> memory_;
  /// By rank and index. They are kept, because a peer that is dialed anew would still remember our
  /// old sequence numbers.
  std::map<std::pair<std::uint32_t, std::uint32_t>, Dialed> dialed_;
};

}  // namespace shardwire
