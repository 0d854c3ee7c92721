#pragma once

#include "actors/runtime/node_status.hpp"
#include "actors/scheduler/team_applications.hpp"
#include "actors/scheduler/teams.hpp"

namespace shardwire {

/// Lets nodes into the job, at its start, in place of dead ones and as further servers, and gives
/// them their ranks.
///
/// A shard is admitted at once. A worker waits until all nodes have come. A replacement worker
/// waits until no server is missing, and every shard has fenced the worker that it replaces.
/// So does a team, which first has the last team of its name removed.
class Admission {
 public:
  using Dismiss = std::function<void(Member& worker, const Status& cause)>;

  /// `dismiss` must declare a worker dead.
  Admission(SchedulerState& state, const Catalog& catalog, Teams& teams, NodeStatus& status,
            Dismiss dismiss);

  void join(const Request& request) { join(request, max_postponements); }
  /// Forgets a node that was lost before it was admitted.
  void forget(PeerId peer);
  /// Tells the shards to refuse a dead worker's writes.
  void fence_worker(const Member& worker);
  /// Removes the teams that have ended, or that a complete new one waits to replace.
  void make_way();
  /// Admits the waiting workers, if it is time to. They also wait while `delay` is a failure.
  void advance(const Status& delay);
  bool has_applicants() const { return !waiting_.empty() || !postponed_.empty(); }

  /// Fills in the host of a wildcard address, and checks that the other nodes can reach it.
  Status complete_addresses(PeerId peer, wire::Addresses& addresses);

  void store(stored::Admission& stored) const;
  void restore(const stored::Admission& stored);

 private:
  struct WaitingWorker : Applicant {
    std::uint32_t rank;
  };
  struct Fence {
    wire::DeadWorker worker;
    FanOut shards{};
  };

  // Together they far outlast `reconnect_time`, whose timers run late on a busy host.
  static constexpr int max_postponements = 100;
  static constexpr Duration postponement = reconnect_time / 25;

  void join(const Request& request, int postponements_left);
  bool is_death_pending() const;
  Status join_shard(const ReturnAddress& from, wire::JoinShard join, bool may_postpone);
  Result<std::uint32_t> rank_for_shard(const wire::JoinShard& join, bool may_postpone) const;
  Result<std::uint32_t> rank_for_server(const wire::JoinShard& join, const std::set<int>& taken,
                                        bool may_postpone) const;
  Status join_worker(const Request& request);
  Status check_can_follow_moves(PeerId worker) const;
  Status check_namespace(const std::string& name_space) const;
  Result<std::uint32_t> rank_for_worker(wire::JoinWorker join) const;
  bool is_rank_taken(std::uint32_t rank) const;
  void send_fence(const wire::DeadWorker& worker);
  wire::Roster roster_for_workers() const;
  void admit_team(const TeamApplications::Application& application, const wire::Roster& roster);
  void admit_worker(const Applicant& applicant, std::uint32_t rank, wire::Roster roster);
  const Member& admit(Member member, EventKinds wanted_events);
  Status check_reach(const Origin& newcomer, const std::optional<Address>& listener);
  Status timeout() const;

  SchedulerState& state_;
  const Catalog& catalog_;
  Teams& teams_;
  NodeStatus& status_;
  Dismiss dismiss_;
  Status delay_;
  TeamApplications applications_{state_, [this] { return timeout(); }};
  std::map<PeerId, WaitingWorker> waiting_;
  std::set<std::uint32_t> reserved_ranks_;  // Those of `waiting_`.
  /// Nodes that would be refused, but may replace a node whose link has just broken.
  std::map<PeerId, Alarm> postponed_;
  std::list<Fence> fences_;
  std::string other_host_;        // A host other than the scheduler's that a node is on, if any.
  std::string loopback_address_;  // A loopback address that a node listens on, if any.
};

}  // namespace shardwire
