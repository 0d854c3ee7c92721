#pragma once

#include "actors/shard/shard_state.hpp"

namespace shardwire {

/// Carries out a worker's batch, count or scan on a table that has its rows. Nothing allocates once
/// rows have changed, so an exception, or a failure that does not say otherwise, means that this
/// attempt did nothing.
Status serve_rows(TableShard& table, const Request& request, Frame& reply);

/// Of the keys and the rows that a batch moves, both ways.
std::size_t bytes_of(const wire::Batch& batch, std::size_t keys, std::size_t dim);

Status nonsense();

}  // namespace shardwire
