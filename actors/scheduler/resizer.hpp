#pragma once

#include "actors/scheduler/move.hpp"
#include "actors/scheduler/resize_check.hpp"

namespace shardwire {

/// Moves rows until all servers that are not being drained have equal shares, and lets the drained
/// ones go. It plans only the next move, so servers may be added and drained at any time.
class Resizer {
 public:
  using Release = std::function<void(int rank, const Status& cause)>;

  /// `release` must remove a server that owns no rows. Its `cause` is ok if the server was drained.
  Resizer(SchedulerState& state, const Catalog& catalog, Release release);

  /// Takes a request to drain a server, and answers it when that server has left.
  void drain(const Request& request);
  void on_server_gone(int rank, const Status& cause, bool owned_rows);
  void on_worker_death();
  void on_new_primary(const NodeId& shard);
  void stop();

  /// `are_tasks_idle`: no task and no change of the catalog is running or waiting.
  /// `are_steps_idle`: as for `Move::on_no_step`.
  void advance(bool are_tasks_idle, bool are_steps_idle);
  bool is_moving() const { return move_ && !move_->outcome(); }
  bool pauses_steps() const { return move_ && move_->pauses_steps(); }

  void store(stored::Resizer& stored) const;
  void restore(const stored::Resizer& stored);

 private:
  struct Drain {
    Waiters waiting;
    bool is_checked = false;
    FanOut dismissal;
  };

  Status check_drain(int rank);
  Status drain_timeout() const;
  void end_drain(int rank, const Status& outcome);
  void fail_drains(const Status& cause, bool only_unchecked);
  void dismiss_drained();
  void replan();

  std::vector<NodeId> wanted_shards() const;
  std::set<int> remaining_servers() const;
  bool has_copies_for_others(int rank) const;
  bool are_copies_ready(const NodeId& source, const NodeId& target) const;
  bool pass_check(const std::vector<NodeId>& wanted);
  void start_move(const std::vector<NodeId>& wanted);
  void conclude_move();
  void turn_away(int rank, const Status& objection);
  void retry_after(Duration pause);

  SchedulerState& state_;
  const Catalog& catalog_;
  Release release_;
  std::map<int, Drain> drains_;
  std::set<int> checked_newcomers_;

  std::uint64_t server_changes_ = 0;  // As many as it has planned for.
  bool has_work_ = false;
  bool was_replanned_ = false;  // Servers or drains have changed since the last move began.
  std::optional<ResizeCheck> check_;
  std::optional<Move> move_;
  std::uint64_t last_move_ = 0;
  int failures_in_a_row_ = 0;
  Alarm retry_;
};

}  // namespace shardwire
