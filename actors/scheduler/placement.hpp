#pragma once

#include "actors/scheduler/server_watch.hpp"

namespace shardwire {

/// Says where each shard's copies should be: on its home, and on the next servers in a ring in
/// which neighbours are on different machines. Dead servers keep their places in the ring, so a
/// death changes only the chains that they were in.
class Placement {
 public:
  Placement(const SchedulerState& state, const ServerWatch& watch);

  /// The hosts, with the primary's first. Fewer than the job's replicas if servers are lacking.
  std::vector<const Member*> hosts_for(const NodeId& home,
                                       const std::function<bool(PeerId)>& is_avoided) const;
  /// The job's replicas, or the number of live servers if that is lower, but at least 1.
  std::size_t possible_copies() const {
    return std::clamp<std::size_t>(live_servers_, 1, replicas_);
  }

 private:
  struct Server {
    std::vector<const Member*> shards;
    bool is_usable = false;
    bool is_draining = false;
    bool owns_rows = false;  // Otherwise it is new, and may yet be turned away.
  };

  std::size_t replicas_;
  std::size_t live_servers_ = 0;
  std::vector<Server> ring_;
  std::map<int, std::size_t> position_;  // By rank.
};

}  // namespace shardwire
