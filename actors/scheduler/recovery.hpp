#pragma once

#include "actors/scheduler/running_job.hpp"

namespace shardwire {

/// Ends an outage once every dead server has a replacement. First those get all tables, marked as
/// lost. Only then do workers learn where they are, so none ever serves a fresh row unasked.
class Recovery {
 public:
  /// `reject` is for a replacement that cannot hold the tables. It must lead to `on_death`.
  Recovery(RunningJob& job, std::function<void(PeerId shard, const Status&)> reject, Task recovered)
      : job_(job), reject_(std::move(reject)), recovered_(std::move(recovered)) {}

  void on_death(std::uint32_t server, const Status& cause);
  /// A replacement's shard has joined.
  void on_join();

 private:
  void tell_workers();

  RunningJob& job_;
  std::function<void(PeerId, const Status&)> reject_;
  Task recovered_;
  std::set<std::uint32_t> replaced_;  // The ranks of those that have died in this outage.
  std::uint64_t round_ = 0;
};

}  // namespace shardwire
