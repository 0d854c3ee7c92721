#pragma once

#include "actors/scheduler/task.hpp"

namespace shardwire {

/// Runs workers' tasks one at a time, in order of arrival.
class TaskQueue {
 public:
  TaskQueue(const ClusterMembership& members, const Catalog& catalog)
      : members_(members), catalog_(catalog) {}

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

 private:
  bool is_due(const JobTask& task) const {
    if (!members_.outage().ok()) return !task.repairs_loss();  // Starting it makes it fail at once.
    return &task == queue_.front().get() && !task.is_pausing() &&
           (!task.locks_catalog() || catalog_.is_settled());
  }

  const ClusterMembership& members_;
  const Catalog& catalog_;
  std::list<std::unique_ptr<JobTask>> queue_;
};

}  // namespace shardwire
