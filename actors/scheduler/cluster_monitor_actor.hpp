#pragma once

#include <future>

#include "actors/scheduler/scheduler_state.hpp"

namespace shardwire {

/// From the metrics endpoint to the cluster monitor.
struct TakeSnapshot {
  std::shared_ptr<std::promise<MetricsSnapshot>> result;
};

/// Asks all nodes for their counters when the metrics endpoint needs them.
class ClusterMonitorActor final : public Actor {
 public:
  using Handle = shardwire::Handle<TakeSnapshot, Request>;

  /// The scheduler's services count their requests in `service_metrics`.
  ClusterMonitorActor(const Context& context, SchedulerState& state,
                      std::shared_ptr<const NodeMetrics> service_metrics)
      : Actor(context), state_(state), service_metrics_(std::move(service_metrics)) {}

  using Actor::on;
  void on(TakeSnapshot& message);
  /// A worker posts its final counters before it leaves.
  void on(Request& request) override;
  void on(Stop& stop) override;

 private:
  struct Pending {
    std::shared_ptr<std::promise<MetricsSnapshot>> result;
    FanOut nodes;
  };

  /// What the member reported last.
  NodeMetrics& latest(const Member& member);
  MetricsSnapshot snapshot();
  void add_copies(MetricsSnapshot& snapshot);
  void add_barriers(MetricsSnapshot& snapshot) const;
  void add_troubles(MetricsSnapshot& snapshot);

  SchedulerState& state_;
  std::shared_ptr<const NodeMetrics> service_metrics_;
  Time started_ = loop().now();
  std::map<NodeId, std::pair<PeerId, NodeMetrics>> latest_;
  std::list<Pending> pending_;
};

}  // namespace shardwire
