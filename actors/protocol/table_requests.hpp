// What both ends need to read a worker's request about a table.
#pragma once

#include <shardwire/table_definition.hpp>
#include <shardwire/view.hpp>
#include <shardwire/wire.pb.h>

#include <algorithm>
#include <optional>

#include "storage/kernels/bag_kernels.hpp"

namespace shardwire {

/// Each move of rows begins a new routing epoch.
inline constexpr std::uint64_t first_routing_epoch = 1;

/// 0 if the request is not routed by the shard map.
inline std::uint64_t routing_epoch_of(const wire::Header& request) {
  return request.has_batch() ? request.batch().routing_epoch() : request.scope().routing_epoch();
}

inline bool returns_rows(wire::Batch::Operation operation) {
  return operation == wire::Batch::PULL || operation == wire::Batch::PEEK ||
         operation == wire::Batch::UPDATE_AND_PULL;
}

/// How many floats the batch carries for each key.
inline std::size_t width_of(const wire::Batch& batch, const TableDefinition& table) {
  return table.dim +
         (batch.operation() == wire::Batch::PUT_WITH_STATE ? optimizer_state_width(table) : 0);
}

/// Parses a request's bags. Nothing unless every entry is in a bag and refers to one of the keys.
inline std::optional<Bagging> read_bags(const wire::Bags& header, const Bytes& part,
                                        std::size_t keys) {
  const auto numbers = part.span_of<const std::uint32_t>();
  if (header.count() == 0 || numbers.size() < header.count()) return std::nullopt;
  const auto ends = numbers.first(header.count());
  const std::size_t indices = header.has_indices() ? ends.back() : 0;
  const std::size_t weights = header.has_weights() ? ends.back() : 0;
  if (numbers.size() != ends.size() + indices + weights) return std::nullopt;
  const Bagging bags{ends, numbers.subspan(ends.size(), indices),
                     part.span_of<const float>().last(weights)};
  const bool fits =
      header.has_indices()
          ? std::ranges::all_of(bags.rows, [=](std::size_t row) { return row < keys; })
          : ends.back() == keys;
  return fits && std::ranges::is_sorted(ends) ? std::optional(bags) : std::nullopt;
}

}  // namespace shardwire
