#pragma once

#include <list>

#include "actors/actor/held_request.hpp"
#include "actors/protocol/job_shape.hpp"

namespace shardwire {

class Barrier;

/// What the metrics show about nodes that keep others waiting. Each `Barrier` keeps it up to date.
struct StragglerTracker {
  std::list<const Barrier*> open;
  /// For each node, the total time that barriers have waited for it alone.
  std::map<NodeId, Duration> delays;
};

struct BarrierName {
  std::string name;
  /// Set for a barrier among a standing cluster's workers. Other barriers are job-wide.
  std::optional<std::string> name_space{};
  std::optional<std::uint32_t> team{};  ///< The first rank of the team that it waits for.

  auto operator<=>(const BarrierName&) const = default;
};

/// One round of waiting for a set of nodes. Named barriers and synchronous steps both use it.
class Barrier {
 public:
  Barrier(BarrierName name, BarrierParticipants participants, JobShape shape, const Clock& clock,
          StragglerTracker& stragglers);
  Barrier(const Barrier&) = delete;
  Barrier& operator=(const Barrier&) = delete;
  ~Barrier() { close(); }

  /// If the round has failed, the request is answered at once, but still counts as an arrival.
  void arrive(const NodeId& node, std::unique_ptr<HeldRequest> request);
  /// Counts a node that will not come, such as one that has left, as arrived.
  void excuse(const NodeId& node);
  /// Takes back a node's arrival, if any, and fails its request with `cause`.
  void withdraw(const NodeId& node, const Status& cause);
  /// Call when the round is full. From then on its requests neither time out nor can be cancelled.
  void commit();
  /// Answers all waiting requests. With a failure, the round has failed.
  void release(const Status& status, const Frame& reply = {});

  const BarrierName& name() const { return name_; }
  const BarrierParticipants& participants() const { return participants_; }
  const JobShape& shape() const { return shape_; }
  const Status& failure() const { return failure_; }
  Time opened() const { return opened_; }
  bool has(const NodeId& node) const { return arrivals_.contains(node); }
  bool has_requests() const { return arrivals_.size() > excused_; }
  std::size_t arrived() const { return arrivals_.size(); }
  std::size_t expected() const {
    return participants_.count != 0 ? participants_.count : shape_.size_of(participants_);
  }
  bool is_full() const { return arrived() >= expected(); }
  void for_each_arrival(const auto& visit) const {
    for (const auto& [node, request] : arrivals_) visit(node, request.get());
  }
  /// The nodes that it waits for. Empty if any nodes will do, because it has a count.
  std::vector<NodeId> absent() const;

 private:
  void note_arrival(const NodeId& node);
  void close();

  BarrierName name_;
  BarrierParticipants participants_;
  JobShape shape_;
  const Clock& clock_;
  StragglerTracker& stragglers_;
  std::optional<std::list<const Barrier*>::iterator> listed_;     // While it is open.
  std::multimap<NodeId, std::unique_ptr<HeldRequest>> arrivals_;  // Null for an excused node.
  std::size_t excused_ = 0;
  Status failure_;
  Time opened_ = clock_.now();
  NodeId last_node_;
  Time last_arrival_ = opened_;
  Duration last_gap_{};
};

}  // namespace shardwire
