#pragma once

#include "actors/shard/shard_state.hpp"

namespace shardwire {

/// Serves a worker's batch, count or scan. `table.rows` must not be null. Nothing allocates after
/// rows have changed, so an exception, or a failure that does not say otherwise, means that this
/// attempt had no effect. A count or a scan covers only the partitions in `scope`, if that is
/// given.
Status serve_rows(TableShard& table, const Request& request, const PartitionSet* scope,
                  Frame& reply);

/// The bytes of keys and rows that a batch transfers, in both directions.
std::size_t bytes_of(const wire::Batch& batch, std::size_t keys, const TableDefinition& table);

}  // namespace shardwire
