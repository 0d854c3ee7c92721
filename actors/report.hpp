#pragma once

#include <shardwire/status.hpp>

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "transport/address.hpp"

namespace shardwire {

/// What a scheduler or a shard tells the threads that watch it.
class Report {
 public:
  /// Set while the actor is constructed.
  Address address;

  /// Only the first end counts.
  void end(const Status& outcome) {
    if (ended_) return;
    outcome_ = outcome;
    ended_ = true;
  }
  bool ended() const { return ended_; }
  /// Once it has ended.
  const Status& outcome() const { return outcome_; }

  void add_departed(std::string node) {
    const std::scoped_lock lock(mutex_);
    departed_.push_back(std::move(node));
  }
  std::vector<std::string> departed() const {
    const std::scoped_lock lock(mutex_);
    return departed_;
  }

 private:
  std::atomic<bool> ended_ = false;
  Status outcome_;
  mutable std::mutex mutex_;
  std::vector<std::string> departed_;
};

}  // namespace shardwire
