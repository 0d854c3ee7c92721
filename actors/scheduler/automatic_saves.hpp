#pragma once

#include "actors/scheduler/task_queue.hpp"

namespace shardwire {

/// Saves a standing cluster's tables without a worker, and loads them when the cluster starts, or
/// has lost all its rows and all its workers.
class AutomaticSaves {
 public:
  /// Throws `Error` if the settings make no sense.
  AutomaticSaves(SchedulerState& state, Catalog& catalog, TaskQueue& tasks);

  /// Takes a `save_cluster` request.
  void save(const Request& request);
  bool has_anything_to_save() const {
    return is_on() && has_loaded_ && (progress_.unsaved_since || !catalog_.all_tables().empty());
  }
  /// No worker may join until `then` has run.
  void save_before_stop(const std::function<void(const Status&)>& then);
  /// `may_load`: no rows are moving.
  void advance(bool may_load);

  /// Why no worker may join now, or ok. `absent_workers` have not come back since a restart.
  Status delay_for_workers(std::size_t absent_workers) const;

  void store(stored::AutomaticSaves& stored) const;
  void restore(const stored::AutomaticSaves& stored);

 private:
  bool is_on() const { return !folder_.empty(); }
  bool has_lost_all_rows() const;
  std::uint64_t steps_of_all_teams() const;
  void start_save(const std::string& folder, const ReturnAddress& from,
                  std::function<void(const Status&)> then);
  void start_load();
  void save_if_due();
  void retry_later();
  void wait_for(Duration time);

  SchedulerState& state_;
  Catalog& catalog_;
  TaskQueue& tasks_;
  AutomaticSaveProgress& progress_ = state_.automatic_saves;
  std::string folder_;
  bool has_loaded_ = false;
  bool is_busy_ = false;  // It is saving or loading, or waits to try that again.
  int stops_ = 0;
  bool is_time_up_ = false;
  bool has_seen_worker_ = false;  // Since the last save began.
  std::uint64_t steps_at_last_save_ = 0;
  Alarm interval_;
  Alarm retry_;
};

}  // namespace shardwire
