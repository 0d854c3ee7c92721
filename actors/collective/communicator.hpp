#pragma once

#include <shardwire/wire.pb.h>

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "storage/schema/partitioner.hpp"

namespace shardwire {

/// The participants in a sequence of collectives: a group, or one direction between two of its
/// members. Every member computes the same `key`, so creating a communicator needs no messages.
struct Communicator {
  Communicator(std::vector<int> member_ranks, std::uint32_t own_index, std::uint64_t parent_key = 0)
      : ranks(std::move(member_ranks)),
        group_rank(own_index),
        key(XXH3_64bits_withSeed(ranks.data(), ranks.size() * sizeof(int), parent_key)) {}

  std::uint32_t size() const { return static_cast<std::uint32_t>(ranks.size()); }

  std::vector<int> ranks;
  std::uint32_t group_rank;  ///< This worker's group rank: its index in `ranks`.
  std::uint64_t key;
};

/// How often each rank has been replaced, as of this worker's join or its last all-worker barrier,
/// where all workers are at the same point of the program. News of a replacement reaches workers at
/// different points, so restarting the numbering on arrival would pair up the wrong calls.
class RestartCounts {
 public:
  RestartCounts() = default;
  explicit RestartCounts(const wire::Directory& directory) {
    auto all = std::make_shared<std::map<int, std::uint32_t>>();
    for (const wire::WorkerNews& news : directory.news()) {
      if (news.generation() != 0) (*all)[static_cast<int>(news.rank())] = news.generation();
    }
    if (!all->empty()) replaced_ = std::move(all);
  }

  std::uint32_t of(int rank) const {
    return replaced_ && replaced_->contains(rank) ? replaced_->at(rank) : 0;
  }

  /// The id of the members' sequence of collectives. Replacing any member starts a new sequence.
  std::uint64_t sequence_of(const Communicator& members) const {
    std::uint64_t sequence = members.key;
    if (!replaced_) return sequence;
    for (const int rank : members.ranks) {
      // With the -1, this cannot equal a list of ranks, whose hash is a communicator's key.
      const std::array<std::int64_t, 3> who{-1, rank, of(rank)};
      if (of(rank) != 0) sequence = XXH3_64bits_withSeed(who.data(), sizeof who, sequence);
    }
    return sequence;
  }

 private:
  std::shared_ptr<const std::map<int, std::uint32_t>> replaced_;
};

}  // namespace shardwire
