#pragma once

#include <shardwire/status.hpp>
#include <shardwire/wire.pb.h>

#include <algorithm>
#include <map>
#include <set>

#include "actors/collective/communicator.hpp"
#include "proto/failure.hpp"

namespace shardwire {

/// A worker's copy of the scheduler's news about workers that have left, died or been replaced,
/// plus those that it cannot reach itself.
class FailedRanks {
 public:
  void learn(const wire::WorkerNews& news) {
    const auto age = [](const wire::WorkerNews& entry) {
      return std::pair(entry.generation(), entry.has_cause());
    };
    const auto rank = static_cast<int>(news.rank());
    if (age(news) < age(news_[rank])) return;  // A resent answer can come after later news.
    news_[rank] = news;
    lost_.erase(rank);
  }

  /// Marks a worker as unreachable, until the scheduler sends news of it.
  void lose(int rank, const Status& cause) {
    lost_.insert(rank);
    *news_[rank].mutable_cause() = to_wire(cause);
  }

  /// Whether all of this came from the scheduler, so that the other workers learn it too.
  bool are_common_knowledge() const { return lost_.empty(); }

  bool is_gone(int rank) const {
    const auto found = news_.find(rank);
    return found != news_.end() && found->second.has_cause();
  }

  /// Fails if a member is gone that had not finished this collective.
  Status check(const Communicator& members, const RestartCounts& restart_counts,
               std::uint64_t sequence, std::uint64_t number) const {
    if (news_.empty()) return {};
    for (const int rank : members.ranks) {
      const auto found = news_.find(rank);
      if (found == news_.end()) continue;
      const wire::WorkerNews& news = found->second;
      if (news.generation() > restart_counts.of(rank)) {
        return failure(Code::unreachable,
                       "worker {} died and was replaced; meet it at worker.barrier first", rank);
      }
      const auto has_finished = [&](const wire::Leave::Line& entry) {
        return entry.id() == sequence && entry.finished() >= number;
      };
      if (news.has_cause() && news.generation() == restart_counts.of(rank) &&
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
