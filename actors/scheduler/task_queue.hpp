#pragma once

#include "actors/scheduler/task.hpp"

namespace shardwire {

/// Runs tasks one at a time, in order of arrival.
class TaskQueue {
 public:
  TaskQueue(SchedulerState& state, Catalog& catalog) : state_(state), catalog_(catalog) {
    state.decisions.keep<stored::TaskQueue>("tasks", *this);
  }

  void add(std::unique_ptr<JobTask> task) { queue_.push_back(std::move(task)); }
  bool is_empty() const { return queue_.empty(); }
  void on_worker_gone(PeerId worker) {
    for (const auto& task : queue_) {
      if (task->caller() == worker) task->give_up({Code::cancelled, "its caller has gone"});
    }
  }
  void on_server_death(const Status& cause) {
    for (const auto& task : queue_) task->on_server_death(cause);
  }

  void on_new_primary(ShardId shard) {
    for (const auto& task : queue_) task->on_new_primary(shard);
  }

  /// Removes finished tasks, and starts the next.
  void advance() {
    for (auto it = queue_.begin(); it != queue_.end();) {
      JobTask& task = **it;
      if (!task.has_started() && !task.is_done() && is_due(task)) task.start();
      it = task.is_done() ? queue_.erase(it) : std::next(it);
    }
  }

  /// Whether a task that locks the catalog is running or about to.
  bool locks_catalog() const {
    if (queue_.empty()) return false;
    const JobTask& task = *queue_.front();
    return task.locks_catalog() && (task.has_started() || members_.outage().ok());
  }
  bool pauses_steps() const { return !queue_.empty() && queue_.front()->pauses_steps(); }

  // The callers send their requests again, so the tasks themselves are not stored.
  void store(stored::TaskQueue& stored) const {
    stored.set_has_tasks(!queue_.empty() && members_.has_started());
    for (const auto& task : queue_) {
      if (const auto load = task->if_interrupted()) *stored.mutable_load() = *load;
    }
  }
  void restore(const stored::TaskQueue& stored) {
    if (stored.has_tasks()) add(make_cleanup_task(state_, catalog_));
    if (stored.has_load()) add(make_load_task(state_, catalog_, stored.load()));
  }

 private:
  bool is_due(const JobTask& task) const {
    if (!members_.outage().ok()) return !task.repairs_loss();  // Starting it makes it fail at once.
    return &task == queue_.front().get() && !task.is_pausing() &&
           (!task.locks_catalog() || catalog_.is_settled());
  }

  SchedulerState& state_;
  const ClusterMembership& members_ = state_.members;
  Catalog& catalog_;
  std::list<std::unique_ptr<JobTask>> queue_;
};

}  // namespace shardwire
