#pragma once

#include "actors/actor/blocking_executor.hpp"
#include "actors/monitor/monitor.hpp"

namespace shardwire {

/// Collects a node's events, and runs the user's hooks on them on another thread. It hands them
/// over in batches, because waking that thread for each event would cost more than a small call.
class MonitorActor final : public Actor {
 public:
  using Handle = Monitor::ActorHandle;

  MonitorActor(const Context& context, Monitor& monitor) : Actor(context), monitor_(monitor) {}
  ~MonitorActor() override;

  using Actor::on;
  void on(RunHooks& message) { collect(std::move(message.event)); }
  void on(Request& request) override;
  void on(Stop& stop) override;

 private:
  void collect(Event&& event);
  void schedule_batch();
  void start_batch();
  void end_batch();
  void run_hooks();

  Monitor& monitor_;
  std::vector<Event> collected_;
  bool is_busy_ = false;  // A batch is scheduled or running.
  Alarm next_batch_;
  // While a batch runs, only the hooks' thread uses these two.
  std::vector<Event> batch_;
  std::uint64_t throws_ = 0;
  BlockingExecutor executor_{context()};
};

}  // namespace shardwire
