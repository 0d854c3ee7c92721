#pragma once

#include <shardwire/wire.pb.h>

#include <array>

#include "storage/schema/partitioner.hpp"

namespace shardwire {

/// Some of the units of a `ShardMap`, as a set of partitions for each kind of routing.
class UnitSet {
 public:
  UnitSet(std::uint32_t partitions, const wire::Units& units)
      : sets_{PartitionSet(partitions), PartitionSet(partitions)} {
    for (const std::uint32_t unit : units.units()) add(unit);
  }

  /// Ignores a unit that does not exist.
  void add(std::uint32_t unit) {
    const std::size_t partitions = sets_[0].size();
    if (unit < 2 * partitions) sets_[unit / partitions][unit % partitions] = true;
  }

  /// The reference stays valid when another set is assigned to this one.
  const PartitionSet& of(const TableDefinition& table) const {
    return sets_[std::holds_alternative<ByRange>(table.routing) ? 1 : 0];
  }

 private:
  std::array<PartitionSet, 2> sets_;
};

}  // namespace shardwire
