#pragma once

#include <shardwire/broker/address.hpp>
#include <shardwire/broker/clock.hpp>
#include <shardwire/status.hpp>

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace shardwire {

/// Names of nodes in order of time, which one thread adds and any may read.
class NodeList {
 public:
  void add(Time time, std::string node) {
    const std::scoped_lock lock(mutex_);
    nodes_.emplace(time, std::move(node));
  }
  std::vector<std::string> read() const {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string> names;
    names.reserve(nodes_.size());
    for (const auto& [time, node] : nodes_) names.push_back(node);
    return names;
  }

 private:
  mutable std::mutex mutex_;
  std::multimap<Time, std::string> nodes_;
};

/// What a scheduler or a shard tells the threads that watch it.
class NodeStatus {
 public:
  /// Set while the actor is constructed.
  Address address;
  NodeList joined;
  NodeList departed;
  NodeList died;

  /// Only the first end counts.
  void end(const Status& outcome) {
    if (ended_) return;
    outcome_ = outcome;
    ended_ = true;
  }
  bool ended() const { return ended_; }
  /// Once it has ended.
  const Status& outcome() const { return outcome_; }

 private:
  std::atomic<bool> ended_ = false;
  Status outcome_;
};

}  // namespace shardwire
