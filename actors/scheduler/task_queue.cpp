#include "actors/scheduler/task_queue.hpp"

#include "proto/failure.hpp"

namespace shardwire {

bool TaskQueue::take(const Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_give_up_task()) {
    for (const auto& [task, deadline] : queue_) {
      if (task->asker().peer == request.from.peer && task->number() == header.give_up_task())
        task->give_up({Code::cancelled, "its caller gave up"});
    }
    job_.endpoint.reply(request.from);
    return true;
  }
  std::unique_ptr<JobTask> task;
  if (header.has_save()) task = make_save_task(job_, request.from, header.save());
  if (header.has_load()) task = make_load_task(job_, request.from, header.load());
  if (header.has_accept_loss()) task = make_loss_task(job_, request.from, header.accept_loss());
  if (!task) return false;
  queue_.push_back({std::move(task), set_alarm_(request.from.answer_by)});
  return true;
}

void TaskQueue::expire(Time now) {
  for (const auto& [task, deadline] : queue_) {
    if (task->asker().answer_by > now) continue;
    if (task->has_started()) {
      task->give_up(failure(Code::timed_out, "{} did not finish in time", task->awaited()));
    } else if (job_.outage.ok()) {
      task->give_up({Code::timed_out, "an earlier save or load did not end in time"});
    } else {
      task->give_up(failure(Code::timed_out, "no server took a dead one's place in time: {}",
                            job_.outage.message()));
    }
  }
}

void TaskQueue::on_worker_gone(PeerId worker) {
  for (const auto& [task, deadline] : queue_) {
    if (task->asker().peer == worker) task->give_up({Code::cancelled, "its caller has gone"});
  }
}

void TaskQueue::on_server_death(const Status& cause) {
  for (const auto& [task, deadline] : queue_) task->on_server_death(cause);
}

bool TaskQueue::is_due(const JobTask& task) const {
  if (!job_.outage.ok()) return !task.ends_outages();  // It will fail at once.
  if (&task != queue_.front().task.get()) return false;
  return !task.holds_catalog() || job_.catalog.is_settled();
}

void TaskQueue::advance() {
  for (auto next = queue_.begin(); next != queue_.end();) {
    JobTask& task = *next->task;
    if (!task.has_started() && !task.is_done() && is_due(task)) task.start();
    next = task.is_done() ? queue_.erase(next) : std::next(next);
  }
}

bool TaskQueue::holds_catalog() const {
  if (queue_.empty()) return false;
  const JobTask& task = *queue_.front().task;
  return task.holds_catalog() && (task.has_started() || job_.outage.ok());
}

}  // namespace shardwire
