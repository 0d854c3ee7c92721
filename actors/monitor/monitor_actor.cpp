#include "actors/monitor/monitor_actor.hpp"

#include <bit>

#include "actors/monitor/event_wire.hpp"

namespace shardwire {

MonitorActor::MonitorActor(Context context, Monitor& monitor)
    : Actor(std::move(context)),
      monitor_(monitor),
      pool_(this->context().platform.make_pool(loop())) {}

MonitorActor::~MonitorActor() {
  if (monitor_.dropped_ != 0)
    log().warn("the hooks were too slow for {} events", monitor_.dropped_.load());
}

void MonitorActor::on(Request& request) {
  std::optional<Event> event = from_wire(request.frame.header.event());
  if (event && monitor_.admit()) collect(std::move(*event));
}

void MonitorActor::collect(Event&& event) {
  collected_.push_back(std::move(event));
  if (!is_busy_) await_more();
}

void MonitorActor::await_more() {
  is_busy_ = true;
  alarm_ = alarm_at(loop().now() + std::chrono::milliseconds(2), 0);
}

void MonitorActor::on(Alarm& /*alarm*/) {
  handed_over_.swap(collected_);
  try {
    pool_->run([this] {
      run_hooks();
      self().send(ErrandDone{});
    });
  } catch (const std::exception& error) {
    log().error("the hooks cannot run: {}", error.what());
    monitor_.dropped_ += handed_over_.size();
    self().send(ErrandDone{});
  }
}

void MonitorActor::on(ErrandDone& /*done*/) {
  monitor_.backlog_ -= handed_over_.size();
  handed_over_.clear();
  is_busy_ = false;
  if (!collected_.empty()) await_more();
}

// Only collecting can throw, for lack of memory.
void MonitorActor::on(Stop& /*stop*/) {
  --monitor_.backlog_;
  ++monitor_.dropped_;
}

void MonitorActor::run_hooks() {
  const auto complain = [this](std::string_view why) {
    if (std::has_single_bit(++throws_)) log().error("a hook threw: {} ({} so far)", why, throws_);
  };
  monitor_.hook_thread_ = std::this_thread::get_id();
  for (const Event& event : handed_over_) {
    if (monitor_.is_out_of_time_) {
      ++monitor_.dropped_;
      continue;
    }
    for (const detail::Additions::Hook& hook : monitor_.hooks_) {
      try {
        if (hook.kind == event.index()) hook.run(event);
      } catch (const std::exception& error) {
        complain(error.what());
      } catch (...) {
        complain("something that is no std::exception");
      }
    }
  }
  monitor_.hook_thread_ = std::thread::id();
}

}  // namespace shardwire
