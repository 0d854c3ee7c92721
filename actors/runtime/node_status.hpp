#pragma once

#include <shardwire/broker/address.hpp>
#include <shardwire/broker/clock.hpp>
#include <shardwire/status.hpp>
#include <shardwire/wire.pb.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace shardwire {

/// Node names, ordered by time. Thread-safe.
class NodeList {
 public:
  void add(Time time, std::string node) {
    const std::scoped_lock lock(mutex_);
    if (observer_) observer_(time, node);
    nodes_.emplace(time, std::move(node));
  }
  /// Passes on the earlier names, and each later one.
  void observe(std::function<void(Time, const std::string&)> observer) {
    const std::scoped_lock lock(mutex_);
    observer_ = std::move(observer);
    for (const auto& [time, node] : nodes_) observer_(time, node);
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
  std::function<void(Time, const std::string&)> observer_;
};

/// The state of a scheduler or shard actor that other threads may read.
class NodeStatus {
 public:
  /// Set while the actor is constructed.
  Address address;
  std::atomic<int> rank = -1;  ///< A server's, once it has joined.
  NodeList joined;
  NodeList departed;
  NodeList died;

  /// Later calls do nothing.
  void end(const Status& outcome) {
    if (ended_) return;
    outcome_ = outcome;
    ended_ = true;
  }
  bool ended() const { return ended_; }
  /// Valid once `ended` is true.
  const Status& outcome() const { return outcome_; }

 private:
  std::atomic<bool> ended_ = false;
  Status outcome_;
};

/// From `Node::barrier` to the scheduler actor or to a server's first shard.
struct EnterBarrier {
  wire::EnterBarrier entry;
  Time deadline;
  std::shared_ptr<NodeStatus> outcome;  ///< Ends with the barrier's result.
};

}  // namespace shardwire
