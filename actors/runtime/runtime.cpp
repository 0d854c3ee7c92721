#include "actors/runtime/runtime.hpp"

#include "actors/settings.hpp"
#include "transport/local/local_broker.hpp"
#include "transport/rdma/rdma_broker.hpp"
#include "transport/shm/shm_broker.hpp"
#include "transport/tcp/tcp_broker.hpp"

namespace shardwire {

Platform real_platform(const Settings& settings) {
  const std::string rdma_device = *resolve(settings).value().rdma_device;
  return {[rdma_device, switchboard = std::make_shared<Switchboard>()] {
    auto loop = std::make_unique<AsioLoop>();
    loop->add_broker("tcp", make_tcp_broker(*loop));
    loop->add_broker("shm", make_shm_broker(*loop));
    loop->add_broker("rdma", make_rdma_broker(*loop, rdma_device));
    loop->add_broker("local", make_local_broker(*loop, switchboard));
    return loop;
  }};
}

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
