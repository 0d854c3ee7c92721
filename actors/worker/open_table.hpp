#pragma once

#include <shardwire/table_definition.hpp>

#include <atomic>

#include "storage/definition.hpp"

namespace shardwire {

/// What all of a worker's handles to one table share.
struct OpenTable {
  OpenTable(std::uint64_t its_id, TableDefinition its_definition)
      : id(its_id),
        definition(std::move(its_definition)),
        learning_rate(learning_rate_of(definition.optimizer)) {}

  const std::uint64_t id;
  const TableDefinition definition;
  std::atomic<float> learning_rate;
  std::atomic<std::uint64_t> updates = 0;
};

}  // namespace shardwire
