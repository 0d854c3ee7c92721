#pragma once

#include "actors/shard/chain.hpp"
#include "actors/shard/disposal.hpp"

namespace shardwire {

/// Applies the records that a copy gets from its predecessor, and passes them on.
class Backup {
 public:
  Backup(ShardHost& host, ShardState& state, Chain& chain, Disposal& disposal)
      : host_(host), state_(state), chain_(chain), disposal_(disposal) {}

  void take(const Request& request);
  /// When its predecessors' leases end.
  Time leased_until() const { return leased_until_; }

 private:
  void apply(const Frame& record);
  void replace_table(const wire::Header& header);
  void take_rows(const Frame& record);
  void erase_extras(const wire::Header& header);
  void end_step(const wire::Step& step);
  TableShard& table_with(std::uint64_t id) const;

  ShardHost& host_;
  ShardState& state_;
  Chain& chain_;
  Disposal& disposal_;
  Status failure_;  // Once a record has failed, no later one may be applied.
  Time leased_until_ = Time::min();
};

}  // namespace shardwire
