// Choosing a rank for a server or a worker that wants to join.
#pragma once

#include "proto/failure.hpp"

namespace shardwire {

inline Status too_late() { return {Code::refused, "the job has started without this node"}; }

/// The rank that `join` asks for, or else the lowest free one. `taken` of `count` ranks are in use.
Result<std::uint32_t> pick_rank(std::string_view role, const auto& join, std::size_t taken,
                                std::uint32_t count, const auto& is_taken) {
  if (taken >= count)
    return failure(Code::refused, "the job has all its {} {}s already", count, role);
  std::uint32_t rank = join.rank();
  while (!join.has_rank() && is_taken(rank)) ++rank;
  if (rank >= count)
    return failure(Code::refused, "there is no {0} {1} in a job of {2} {0}s", role, rank, count);
  if (is_taken(rank)) return failure(Code::refused, "{} {} has joined already", role, rank);
  return rank;
}

}  // namespace shardwire
