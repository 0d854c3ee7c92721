#pragma once

#include "actors/actor/fan_out.hpp"
#include "actors/actor/held_request.hpp"
#include "actors/actor/primary_links.hpp"
#include "actors/scheduler/barrier.hpp"
#include "actors/scheduler/cluster_membership.hpp"
#include "actors/scheduler/decision_log.hpp"

namespace shardwire {

inline Status job_has_ended() { return {Code::closed, "the job has ended"}; }

/// What a namespace has saved and loaded. It decides when a save warns that it prunes something.
struct SaveHistory {
  /// The ids of the generations that it has saved, and of those in folders that it has loaded all
  /// tables from. Any other generation is another run's.
  std::set<std::uint64_t> own_generations;
  /// The names under which it has saved tables that are called otherwise in the job.
  std::set<std::string> saved_names;
};

/// How far the moves have got that added and drained servers call for.
struct ResizeProgress {
  std::set<int> draining;  ///< Servers' ranks.
  bool has_begun_a_move = false;
  std::uint32_t partitions_to_move = 0;
  std::uint64_t moved_rows = 0;
  Status last_failure;  ///< Why the last move failed, while there are partitions to move.
};

struct AutomaticSaveProgress {
  std::optional<Time> unsaved_since;  ///< The tables may have changed from then on.
  Status last_failure;                ///< Why the last save or load failed.
};

/// What the scheduler actor shares with its parts, and with the other actors on its loop.
struct SchedulerState {
  /// Throws `Error` if it cannot use the state folder.
  SchedulerState(const Context& scheduler, JobShape shape, Monitor& own_monitor);

  /// A fan-out whose `then` is skipped if the job ends first. Its requests need no deadline,
  /// because a node that never answers is declared dead in the end.
  [[nodiscard]] FanOut gather(FanOut::Then then) const;
  /// Sends a request to all active nodes of a role, and gathers their answers.
  [[nodiscard]] FanOut ask_all(Role role, const wire::Header& request, FanOut::Then then);
  /// As `ask_all`, for the shards that own rows. Only those have tables.
  [[nodiscard]] FanOut ask_owners(const wire::Header& request, FanOut::Then then);
  /// Adds a request for a shard to a fan-out. With replicas it follows the shard through failovers.
  void ask(FanOut& fan_out, const ShardAddress& shard, wire::Header request) {
    send(shard, {.frame = {std::move(request)}, .then = fan_out.add(shard.peer)});
  }
  void send(const ShardAddress& shard, Outgoing&& request);
  /// The request that gives a worker the shards as they are now.
  wire::Header new_roster() const;
  /// Tells the workers that a server has died or left.
  void tell_of_departure(int server, const Status& cause);
  /// Sends a request to all active nodes of a role, and ignores their replies.
  void tell_all(Role role, const wire::Header& request);
  /// Logs a warning on a worker. It appears before the reply to any request that is still open.
  /// For peer 0, logs it here.
  void warn(PeerId worker, const std::string& text);
  /// The name of a node that has not answered yet.
  std::string first_awaited(const FanOut& fan_out) const;

  /// Passes an event to the scheduler's hooks, and to each node that has a hook for it. Given
  /// a namespace, leaves out the workers in other ones.
  void publish(const Event& event, const std::optional<std::string>& name_space = std::nullopt);
  /// Subscribes a node that is about to be admitted, and tells it of the nodes that came before.
  void subscribe(const Member& newcomer, EventKinds kinds);

  using TeamStepList = google::protobuf::RepeatedPtrField<wire::TeamSteps>;
  TeamStepList list_team_steps() const;
  void set_team_steps(const TeamStepList& list);

  void store(stored::SchedulerState& stored) const;
  void restore(const stored::SchedulerState& stored);

  const Context& context;
  Monitor& monitor;
  Endpoint endpoint{context.loop, *context.settings.token, context.self};
  PrimaryLinks primaries{context, endpoint};
  HeldRequests held{context, endpoint};
  ClusterMembership members;
  DecisionLog decisions{context, endpoint, members.shape()};
  StragglerTracker stragglers;
  ResizeProgress resize;
  std::uint64_t last_term = 0;  ///< Of any shard's chain.
  std::uint64_t failovers = 0;
  Time last_failover = Time::min();
  /// The shards that have lost their rows since the last load, or other sign that the tables are
  /// whole.
  std::set<NodeId> lost_shards;
  std::map<TeamName, std::uint64_t> team_steps;  ///< How many each has taken.
  AutomaticSaveProgress automatic_saves;
  bool is_ending = false;
  Status outcome;                                ///< Once it is ending.
  std::map<std::string, SaveHistory> histories;  ///< By namespace.

 private:
  void post_event(const Member& to, EventKinds kinds, Event event);

  std::map<PeerId, EventKinds> subscribers_;
};

}  // namespace shardwire
