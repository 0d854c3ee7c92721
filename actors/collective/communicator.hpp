#pragma once

#include <shardwire/wire.pb.h>

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "storage/schema/partitioner.hpp"

namespace shardwire {

/// Who takes part in a sequence of collectives: a group, or one direction between two of its
/// members. Each member works out the same key, so making one takes no message.
struct Communicator {
  Communicator(std::vector<int> member_ranks, std::uint32_t group_rank,
               std::uint64_t parent_key = 0)
      : ranks(std::move(member_ranks)),
        place(group_rank),
        key(XXH3_64bits_withSeed(ranks.data(), ranks.size() * sizeof(int), parent_key)) {}

  std::uint32_t size() const { return static_cast<std::uint32_t>(ranks.size()); }

  std::vector<int> ranks;
  std::uint32_t place;
  std::uint64_t key;
};

/// How often each rank has been replaced, as of a worker's joining or its last barrier of all.
/// There every worker is at the same point of its program. News of a replacement reaches each at
/// another, so numbering afresh from the news would pair one's call with another's next.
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

  /// Names the members' sequence of collectives. A replacement starts a new one.
  std::uint64_t line_of(const Communicator& members) const {
    std::uint64_t sequence = members.key;
    if (!replaced_) return sequence;
    for (const int rank : members.ranks) {
      // With the -1 it is no list of ranks, whose hash would be a message's key.
      const std::array<std::int64_t, 3> who{-1, rank, of(rank)};
      if (of(rank) != 0) sequence = XXH3_64bits_withSeed(who.data(), sizeof who, sequence);
    }
    return sequence;
  }

 private:
  std::shared_ptr<const std::map<int, std::uint32_t>> replaced_;
};

}  // namespace shardwire
