#pragma once

#include "actors/shard/chain.hpp"
#include "actors/shard/table_walk.hpp"

namespace shardwire {

/// Gives a new successor all that this copy has, and then reports it as current. Destroy it when
/// the chain's link changes.
class CopyBuilder {
 public:
  CopyBuilder(const Context& context, ShardState& state, Chain& chain);
  CopyBuilder(const CopyBuilder&) = delete;
  CopyBuilder& operator=(const CopyBuilder&) = delete;

  /// Call after each message, once all changes have been recorded.
  void advance();

 private:
  void begin();
  void send_next();

  const Context& context_;
  ShardState& state_;
  Chain& chain_;
  bool is_due_ = false;
  std::optional<TableWalk> walk_;
  Alarm pause_;
};

}  // namespace shardwire
