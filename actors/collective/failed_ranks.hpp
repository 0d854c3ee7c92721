#pragma once

#include <shardwire/status.hpp>
#include <shardwire/wire.pb.h>

#include <algorithm>
#include <map>
#include <set>

#include "actors/collective/communicator.hpp"
#include "proto/failure.hpp"

namespace shardwire {

/// What a worker knows of those that have left, died, been replaced or cannot be reached.
class FailedRanks {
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

  /// Until the scheduler has other news of it.
  void lose(int rank, const Status& cause) {
    lost_.insert(rank);
    *news_[rank].mutable_cause() = to_wire(cause);
  }

  /// Whether the other workers hear all of this from the scheduler.
  bool are_common_knowledge() const { return lost_.empty(); }

  bool is_gone(int rank) const {
    const auto found = news_.find(rank);
    return found != news_.end() && found->second.has_cause();
  }

  /// Fails if a member is gone that had not finished this collective.
  Status check(const Communicator& members, const RestartCounts& generations, std::uint64_t line,
               std::uint64_t number) const {
    if (news_.empty()) return {};
    for (const int rank : members.ranks) {
      const auto found = news_.find(rank);
      if (found == news_.end()) continue;
      const wire::WorkerNews& news = found->second;
      if (news.generation() > generations.of(rank)) {
        return failure(Code::unreachable,
                       "worker {} died and was replaced; meet it at worker.barrier first", rank);
      }
      const auto has_finished = [&](const wire::Leave::Line& it) {
        return it.id() == line && it.finished() >= number;
      };
      if (news.has_cause() && news.generation() == generations.of(rank) &&
          std::ranges::none_of(news.leave().lines(), has_finished)) {
        return from_wire(news.cause());
      }
    }
    return {};
  }

 private:
  std::map<int, wire::WorkerNews> news_;
  std::set<int> lost_;
};

}  // namespace shardwire
