#pragma once

#include <cstdint>
#include <vector>

#include "storage/partitioner.hpp"

namespace shardwire {

/// Who takes part in a sequence of collectives: a group, or one direction between two of its
/// members. Each member works out the same key, so making one takes no message.
struct Membership {
  Membership(std::vector<int> its_ranks, std::uint32_t own_place, std::uint64_t parent_key = 0)
      : ranks(std::move(its_ranks)),
        place(own_place),
        key(XXH3_64bits_withSeed(ranks.data(), ranks.size() * sizeof(int), parent_key)) {}

  std::uint32_t size() const { return static_cast<std::uint32_t>(ranks.size()); }

  std::vector<int> ranks;
  std::uint32_t place;
  std::uint64_t key;
};

}  // namespace shardwire
