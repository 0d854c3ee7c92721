#include "actors/runtime/runtime.hpp"

#include <shardwire/broker/link.hpp>

namespace shardwire {

CountersByBroker Runtime::broker_counters() const {
  CountersByBroker all{{"tcp", {}}, {"shm", {}}, {"rdma", {}}};
  for (const auto& loop : loops_) {
    loop->run([&] {
      for (auto& [scheme, sum] : all) {
        Broker* broker = loop->find_broker(scheme);
        if (broker == nullptr) continue;
        sum.frames += broker->counters().frames;
        sum.copied_bytes += broker->counters().copied_bytes;
        sum.work_requests += broker->counters().work_requests;
        sum.registrations += broker->counters().registrations;
      }
    });
  }
  return all;
}

void Runtime::log_counters() const {
  for (const auto& [scheme, it] : broker_counters()) {
    if (it.frames == 0) continue;
    log_.info("{} carried {} frames: {} bytes copied, {} work requests, {} registrations", scheme,
              it.frames, it.copied_bytes, it.work_requests, it.registrations);
  }
}

void Runtime::stop() {
  if (!actors_.empty() && *settings_.log_level == "info") log_counters();
  for (; !actors_.empty(); actors_.pop_back()) quit_actor(actors_.back());
  for (const auto& loop : loops_) loop->stop();
}

}  // namespace shardwire
