#pragma once

#include "actors/scheduler/running_job.hpp"

namespace shardwire {

/// Has the shards apply what synchronous tables have staged, once every worker has asked for that
/// or has left. The workers hear when all shards have.
class StepCoordinator {
 public:
  /// `set_alarm` gives a timer that has `expire` called at that time.
  StepCoordinator(RunningJob& job, std::function<Timer(Time)> set_alarm)
      : job_(job), set_alarm_(std::move(set_alarm)) {}

  /// False if the request is not for it.
  bool take(const Request& request);
  /// With an ok cause it has left.
  void on_worker_gone(std::uint32_t rank, const Status& cause, const wire::Step& staged);
  void on_admitted(std::uint32_t rank) { dead_.erase(rank); }
  void expire(Time now);

  /// Call after each of those, and after a server's death.
  void advance();

 private:
  struct Entry {
    ReturnAddress from;
    Timer deadline;
  };

  void note_staged(std::uint32_t rank, const wire::Step& staged);
  void apply();
  void tell_census_of(std::uint32_t rank);
  void tell_census_of_end(const Status& outcome);

  RunningJob& job_;
  std::function<Timer(Time)> set_alarm_;
  std::map<std::uint32_t, Entry> entries_;
  std::set<std::uint32_t> left_;
  std::map<std::uint32_t, Status> dead_;
  std::map<std::uint64_t, std::map<std::uint32_t, float>> rates_;  // By table and rank.
  bool is_applying_ = false;
  bool is_watched_ = false;  // The census has an open step.
};

}  // namespace shardwire
