#pragma once

#include <map>

#include "storage/schema/shard_map.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// A request that was made for one shard, and whose rows may now have several owners. It makes a
/// *piece* for each of them, and merges their replies into the one that the shard would have given.
/// Methods throw std::bad_alloc.
class SplitRequest {
 public:
  /// Indices of a batch's keys or, for a request without keys, partitions. In rising order.
  using Items = std::vector<std::uint32_t>;

  virtual ~SplitRequest() = default;

  virtual Items all_items() const = 0;
  /// The items that each shard is to be asked for.
  virtual std::map<std::uint32_t, Items> by_owner(const Items& items,
                                                  const ShardMap& map) const = 0;
  /// `was_executed` says that the items' last owner executed the request, but its reply was lost.
  virtual Outgoing piece(const Items& items, std::uint64_t epoch, bool was_executed) const = 0;

  /// Takes a piece's reply.
  virtual Status absorb(const Items& items, const Frame& reply) = 0;
  /// Takes what a refusal has kept of a lost reply.
  virtual void absorb_refusal(const Items& /*items*/, const Frame& /*refusal*/) {}
  /// Call once, when all pieces have succeeded.
  virtual Frame merged_reply() = 0;
};

std::unique_ptr<SplitRequest> split_batch(Frame request, const TableDefinition& table,
                                          std::uint32_t partitions);
/// For a request with a `wire::Scope`, which refers to `map`.
std::unique_ptr<SplitRequest> split_scope(const wire::Header& request, const Routing& routing,
                                          const ShardMap& map);

}  // namespace shardwire
