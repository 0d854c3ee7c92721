#pragma once

#include "actors/scheduler/catalog.hpp"

namespace shardwire {

/// Who asks for a task. The scheduler's own requests come from peer 0.
struct TaskOrder {
  Request request{};
  /// A worker's team and namespace. Without one, the task is about the whole cluster.
  std::optional<TeamName> team{};
  std::function<void(const Status&)> then{};  ///< Runs with the answer.
};

/// A save, a load or an `accept_loss`: work that is asked of all shards together. It runs as
/// a series of fan-outs. The first failure ends it, and a last fan-out has the shards clean up.
class JobTask {
 public:
  JobTask(SchedulerState& state, Catalog& catalog, const TaskOrder& order);
  JobTask(const JobTask&) = delete;
  JobTask& operator=(const JobTask&) = delete;
  virtual ~JobTask() = default;

  PeerId caller() const { return caller_->sender(); }
  bool has_started() const { return !shards_.empty(); }
  bool is_pausing() const { return !last_failure_.ok(); }
  bool is_done() const { return is_done_; }

  /// Whether the task repairs lost rows. If so, it waits until dead servers are replaced, and
  /// starts over if one dies. Other tasks fail in both cases.
  virtual bool repairs_loss() const { return true; }
  /// Whether no table may be created or dropped while it runs.
  virtual bool locks_catalog() const { return false; }
  /// Whether the shards must not be sent a step now.
  bool pauses_steps() const { return pauses_steps_; }
  /// The load that a restarted scheduler must run, if this task has begun to replace rows.
  virtual std::optional<stored::InterruptedLoad> if_interrupted() const { return std::nullopt; }

  void start();
  /// Answers the caller now. A task that has committed still runs to its end.
  void give_up(const Status& cause);
  /// Call when some shard's rows are lost.
  void on_server_death(const Status& cause);
  /// Starts over, unless the new primary can finish what the old one began.
  void on_new_primary(ShardId shard);

 protected:
  virtual void begin() = 0;

  /// Sends request i to shard i. `then` runs if all succeed. Otherwise the task ends or restarts.
  void ask(std::vector<wire::Header> requests, FanOut::Then then);
  /// Has the caller send or fetch the user's state. `then` is as for `ask`.
  void move_state(wire::MoveState request, FanOut::Then then);
  /// `then` runs when each worker in the caller's namespace has answered or gone. Each also
  /// gets its team's count, if that differs from the one in `counts_before`.
  void tell_workers(const wire::Steps& steps,
                    const std::map<TeamName, std::uint64_t>& counts_before, Task then);
  /// Marks the point after which the task takes effect, or may have.
  void commit() { is_committed_ = may_have_applied_ = true; }
  bool is_finishing() const { return outcome_.has_value(); }
  /// This lasts until the attempt ends, at the latest.
  void pause_steps(bool pauses) { pauses_steps_ = pauses; }
  void finish(const Status& outcome, wire::Header reply = {});

  SchedulerState& state() const { return state_; }
  Catalog& catalog() const { return catalog_; }
  std::size_t shard_count() const { return shards_.size(); }
  bool is_for_cluster() const { return is_for_cluster_; }
  const TeamName& team() const { return team_; }
  const std::string& name_space() const { return team_.name_space; }

 private:
  Status timeout() const;
  void stop_attempt();
  bool may_wait_for_former_primary() const;
  void retry_later(const Status& last_failure);
  void await_answers(FanOut::Then then);
  void answer(const Status& outcome, const wire::Header& reply);

  SchedulerState& state_;
  Catalog& catalog_;
  bool is_for_cluster_;
  TeamName team_;
  std::unique_ptr<HeldRequest> caller_;
  std::vector<ShardAddress> shards_;  // Those of the current attempt.
  FanOut fan_out_;
  bool is_committed_ = false;
  bool was_committed_before_ = false;  // In an earlier attempt.
  bool may_have_applied_ = false;      // In this attempt or an earlier one.
  bool is_done_ = false;
  bool has_seen_failover_ = false;
  bool pauses_steps_ = false;
  Alarm end_of_pause_;
  Status last_failure_;                                     // While it pauses.
  std::optional<std::pair<Status, wire::Header>> outcome_;  // Set while the shards clean up.
};

/// What the names of a namespace's tables begin with in an automatic checkpoint.
inline std::string prefix_of(const std::string& name_space) {
  return name_space.empty() ? "" : name_space + "/";
}

/// Gives a table one Adam step count for each of the job's ranks. Ranks that have none get the
/// highest. In a standing cluster ranks mean nothing, so only the highest count is kept.
void fit_steps(google::protobuf::RepeatedField<std::uint64_t>& steps, const JobShape& shape);

std::unique_ptr<JobTask> make_save_task(SchedulerState& state, Catalog& catalog,
                                        const TaskOrder& order);
std::unique_ptr<JobTask> make_load_task(SchedulerState& state, Catalog& catalog,
                                        const TaskOrder& order);
std::unique_ptr<JobTask> make_loss_task(SchedulerState& state, Catalog& catalog,
                                        const TaskOrder& order);
/// Has the shards end what an earlier scheduler's task has left.
std::unique_ptr<JobTask> make_cleanup_task(SchedulerState& state, Catalog& catalog);
std::unique_ptr<JobTask> make_load_task(SchedulerState& state, Catalog& catalog,
                                        const stored::InterruptedLoad& load);

}  // namespace shardwire
