#pragma once

#include <list>

#include "actors/scheduler/task.hpp"

namespace shardwire {

/// Runs workers' tasks one at a time, in the order of their arrival.
class TaskQueue {
 public:
  /// `set_alarm` gives a timer that has `expire` called at that time.
  TaskQueue(RunningJob& job, std::function<Timer(Time)> set_alarm)
      : job_(job), set_alarm_(std::move(set_alarm)) {}

  /// Returns false if the request is not about a task.
  bool take(const Request& request);

  void expire(Time now);
  void on_worker_gone(PeerId worker);
  void on_server_death(const Status& cause);

  /// Starts what can start. Call it after any event.
  void advance();
  bool holds_catalog() const;

 private:
  struct Entry {
    std::unique_ptr<JobTask> task;
    Timer deadline;
  };

  bool is_due(const JobTask& task) const;

  RunningJob& job_;
  std::function<Timer(Time)> set_alarm_;
  std::list<Entry> queue_;
};

}  // namespace shardwire
