#pragma once

#include "actors/monitor/monitor.hpp"
#include "actors/scheduler/straggler_tracker.hpp"

namespace shardwire {

/// The scheduler's eye on the whole job. It passes events on to the nodes that have hooks for them,
/// and asks all nodes for their counters when the metrics endpoint wants them.
class ClusterMonitorActor final : public Actor {
 public:
  /// All are the scheduler's. Its services count their requests in `served`.
  ClusterMonitorActor(Context context, Endpoint& endpoint, JobShape shape, Monitor& monitor,
                      std::shared_ptr<const wire::NodeSurvey> served);

  using Actor::on;
  void on(NodeAdmitted& admitted) override;
  void on(NodeGone& gone) override;
  void on(LinkChanged& change) override;
  void on(Announcement& announcement) override;
  void on(SurveyWanted& wanted) override;
  void on(Reply& reply) override;
  void on(Request& request) override;
  void on(Stop& stop) override;

 private:
  struct Member {
    PeerId peer = 0;
    wire::NodeSurvey last{};
    Status cause{};  // Of its death.
  };

  struct Round {
    std::promise<wire::Survey> survey;
    std::size_t awaited = 0;
  };

  void announce(const Event& event);
  void tell(PeerId peer, const Event& event);
  Member* member_at(PeerId peer);
  wire::Survey sum_up() const;
  void list_troubles(wire::Survey& survey) const;

  Endpoint& endpoint_;
  JobShape shape_;
  Monitor& monitor_;
  std::shared_ptr<const wire::NodeSurvey> served_;
  Time started_ = loop().now();
  std::map<NodeId, Member> members_;  // Each place's latest, even if it has gone.
  std::map<PeerId, NodeId> hosts_;    // Of those that have not.
  std::map<PeerId, EventKinds> listeners_;
  StragglerTracker stragglers_{shape_};
  std::map<std::uint64_t, Round> rounds_;
  std::uint64_t last_round_ = 0;
  bool has_ended_ = false;
};

}  // namespace shardwire
