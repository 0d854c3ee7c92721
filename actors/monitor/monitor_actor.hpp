#pragma once

#include "actors/monitor/monitor.hpp"

namespace shardwire {

/// Collects a node's events, and has a pool run the hooks on them. It hands them over in batches,
/// since waking that thread for each would cost more than a small call does.
class MonitorActor final : public Actor {
 public:
  MonitorActor(Context context, Monitor& monitor);
  ~MonitorActor() override;

  using Actor::on;
  void on(Announcement& announcement) override { collect(std::move(announcement.event)); }
  void on(Request& request) override;
  void on(Alarm& alarm) override;
  void on(ErrandDone& done) override;
  void on(Stop& stop) override;

 private:
  void collect(Event&& event);
  void await_more();
  void run_hooks();

  Monitor& monitor_;
  std::vector<Event> collected_;
  std::vector<Event> handed_over_;  // The pool's, until it is done.
  bool is_busy_ = false;            // Waiting for more, or for the pool.
  Timer alarm_;
  std::uint64_t throws_ = 0;  // The pool's too.
  std::unique_ptr<Pool> pool_;
};

}  // namespace shardwire
