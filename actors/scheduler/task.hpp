#pragma once

#include "actors/scheduler/running_job.hpp"

namespace shardwire {

/// What a worker has asked of all shards together: a save, a load or the acceptance of a loss. It
/// goes in rounds. The first failure ends it, and its last round has the shards tidy up.
class JobTask {
 public:
  JobTask(RunningJob& job, const ReturnAddress& asker, std::uint64_t number)
      : job_(job), asker_(asker), number_(number) {}
  JobTask(const JobTask&) = delete;
  JobTask& operator=(const JobTask&) = delete;
  virtual ~JobTask() { job_.rounds.forget(round_); }

  const ReturnAddress& asker() const { return asker_; }
  /// The asker's own.
  std::uint64_t number() const { return number_; }
  bool has_started() const { return !shards_.empty(); }
  bool is_done() const { return is_done_; }
  /// The node that it waits for.
  std::string awaited() const { return job_.rounds.awaited(round_); }

  /// Whether it waits for an outage to end, and starts over if one begins. Else it fails.
  virtual bool ends_outages() const { return true; }
  /// Whether tables must not be made or dropped while it runs.
  virtual bool holds_catalog() const { return false; }

  void start();
  /// Answers the asker now. A task that is decided goes on all the same.
  void give_up(const Status& cause);
  void on_server_death(const Status& cause);

 protected:
  virtual void begin() = 0;

  /// `then` runs if all succeed.
  void ask(std::vector<FanOut::Ask> asks, FanOut::Then then);
  /// The same, but workers that have gone are no failure.
  void tell_workers(const wire::Header& news, Task then);
  /// From here on it takes effect, or may have.
  void decide() { is_decided_ = may_have_applied_ = true; }

  void finish(const Status& outcome, wire::Header reply = {});

  RunningJob& job() const { return job_; }
  const std::vector<PeerId>& shards() const { return shards_; }

 private:
  void stop_attempt();
  void answer(const Status& outcome, const wire::Header& reply);

  RunningJob& job_;
  ReturnAddress asker_;
  std::uint64_t number_;
  std::vector<PeerId> shards_;  // Of the attempt that is under way.
  std::uint64_t round_ = 0;
  bool is_decided_ = false;
  bool may_have_applied_ = false;  // Also in an attempt before this one.
  bool is_answered_ = false;
  bool is_done_ = false;
  std::optional<std::pair<Status, wire::Header>> outcome_;  // While the shards tidy up.
};

/// Gives a table an Adam step for each of a job's ranks. Those that it lacks go on from the
/// furthest. So do all of a standing cluster's, which go by arrival and mean nothing.
void fit_steps(wire::Generation::Table& table, const JobShape& shape);

std::unique_ptr<JobTask> make_save_task(RunningJob& job, const ReturnAddress& asker,
                                        const wire::Save& request);
std::unique_ptr<JobTask> make_load_task(RunningJob& job, const ReturnAddress& asker,
                                        const wire::Load& request);
std::unique_ptr<JobTask> make_loss_task(RunningJob& job, const ReturnAddress& asker,
                                        std::uint64_t number);

}  // namespace shardwire
