#pragma once

#include <set>

#include "actors/actor/messages.hpp"
#include "actors/scheduler/cluster_membership.hpp"

namespace shardwire {

/// Follows the barriers' events, to tell who keeps the others waiting.
class StragglerTracker {
 public:
  explicit StragglerTracker(JobShape shape) : shape_(shape) {}

  void note(const Announcement& announcement, Time now);

  /// The sum of the times from the last entry but one of a generation to this node's last.
  Duration delay_by(const NodeId& node) const;
  void add_to(wire::Survey& survey, Time now) const;

 private:
  struct Open {
    std::string name;
    BarrierParticipants participants;
    Time since;
    Time last_entry = since;
    Duration last_gap{};
    NodeId last{};
    std::multiset<NodeId> entered{};
  };

  JobShape shape_;
  std::map<std::uint64_t, Open> open_;  // By generation.
  std::map<NodeId, Duration> delays_;
};

}  // namespace shardwire
