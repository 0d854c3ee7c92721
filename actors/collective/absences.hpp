#pragma once

#include <shardwire/status.hpp>
#include <shardwire/wire.pb.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "actors/collective/membership.hpp"
#include "proto/failure.hpp"

namespace shardwire {

/// What a worker knows of those that have left, died, been replaced or cannot be reached.
class Absences {
 public:
  void learn(const wire::WorkerNews& news) {
    const auto age = [](const wire::WorkerNews& it) {
      return std::pair(it.generation(), it.has_cause());
    };
    const auto rank = static_cast<int>(news.rank());
    if (age(news) < age(news_[rank])) return;  // A resent answer can come after later news.
    news_[rank] = news;
    lost_.erase(rank);
  }

  bool is_known_to_all(int rank) const { return !lost_.contains(rank); }

  bool is_gone(int rank) const {
    const auto found = news_.find(rank);
    return found != news_.end() && found->second.has_cause();
  }

  /// Until the scheduler has other news of it.
  void lose(int rank, const Status& cause) {
    lost_.insert(rank);
    news_[rank].set_rank(rank);
    *news_[rank].mutable_cause() = to_wire(cause);
  }

  /// Names the members' sequence of collectives. A replacement starts a new one.
  std::uint64_t line_of(const Membership& members) const {
    std::uint64_t line = members.key;
    if (news_.empty()) return line;
    for (const int rank : members.ranks) {
      const auto found = news_.find(rank);
      if (found == news_.end() || found->second.generation() == 0) continue;
      const std::array<std::uint32_t, 2> who{found->second.rank(), found->second.generation()};
      line = XXH3_64bits_withSeed(who.data(), sizeof who, line);
    }
    return line;
  }

  /// Fails if a member is gone that had not finished this collective.
  Status check(const Membership& members, std::uint64_t line, std::uint64_t number) const {
    if (news_.empty()) return {};
    for (const int rank : members.ranks) {
      if (!is_gone(rank)) continue;
      const wire::WorkerNews& news = news_.at(rank);
      const auto has_finished = [&](const wire::Leave::Line& it) {
        return it.id() == line && it.finished() >= number;
      };
      if (std::ranges::none_of(news.leave().lines(), has_finished)) return from_wire(news.cause());
    }
    return {};
  }

 private:
  std::map<int, wire::WorkerNews> news_;
  std::set<int> lost_;
};

}  // namespace shardwire
