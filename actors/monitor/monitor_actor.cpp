#include "actors/monitor/monitor_actor.hpp"

#include <bit>

namespace shardwire {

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
  if (!is_busy_) schedule_batch();
}

void MonitorActor::schedule_batch() {
  is_busy_ = true;
  next_batch_ =
      context().at(loop().now() + std::chrono::milliseconds(2), [this] { start_batch(); });
}

void MonitorActor::start_batch() {
  batch_.swap(collected_);
  try {
    executor_.run([this] { run_hooks(); }, [this](const Status&) { end_batch(); });
  } catch (const std::exception& error) {
    log().error("the hooks cannot run: {}", error.what());
    monitor_.dropped_ += batch_.size();
    end_batch();
  }
}

void MonitorActor::end_batch() {
  monitor_.backlog_ -= batch_.size();
  batch_.clear();
  is_busy_ = false;
  if (!collected_.empty()) schedule_batch();
}

// This actor gets Stop only if `collect` ran out of memory, which has lost one event.
void MonitorActor::on(Stop& /*stop*/) {
  --monitor_.backlog_;
  ++monitor_.dropped_;
}

void MonitorActor::run_hooks() {
  const auto complain = [this](std::string_view why) {
    if (std::has_single_bit(++throws_)) log().error("a hook threw: {} ({} so far)", why, throws_);
  };
  monitor_.hook_thread_ = std::this_thread::get_id();
  for (const Event& event : batch_) {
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
