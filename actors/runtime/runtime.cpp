#include "actors/runtime/runtime.hpp"

#include <shardwire/broker/link.hpp>

#include <algorithm>

#include "actors/config/settings.hpp"
#include "actors/monitor/monitor_actor.hpp"
#include "proto/failure.hpp"

namespace shardwire {

Runtime::Runtime(Platform platform, Settings settings)
    : platform_(std::move(platform)),
      settings_(std::move(settings)),
      log_(extensions().logger, *settings_.log_level) {
  static std::once_flag has_warned;
  std::call_once(has_warned, [this] {
    for (const std::string& warning : describe_misspelt_variables()) log_.warn("{}", warning);
  });
}

Monitor& Runtime::monitor(Role role, Loop& loop) {
  const auto [entry, is_new] = monitors_.try_emplace(role, loop, log_, extensions(), role);
  Monitor& monitor = entry->second;
  if (is_new && monitor.has_hooks())
    monitor.start(spawn_into<MonitorActor>(monitor_actors_, loop, monitor));
  return monitor;
}

bool Runtime::is_in_hook() const {
  return std::ranges::any_of(monitors_,
                             [](const auto& entry) { return entry.second.is_in_hook(); });
}

void Runtime::serve_metrics(const MetricsSource& source) {
  metrics_ = start_metrics_server(settings_, log_, source);
  metrics_address_ = to_string(metrics_->address());
  log_.info("serving metrics at {}", metrics_address_);
}

// A loop that is stuck makes the probe time out.
void Runtime::serve_probes(Condition is_ready) {
  if (settings_.probes->empty()) return;
  const auto answer = [this,
                       is_ready = std::move(is_ready)](const HttpRequest& request) -> HttpResponse {
    if (request.path != "/live" && request.path != "/ready")
      return {404, "ask for /live or /ready\n"};
    for (const auto& loop : loops_) loop->run([] {});
    if (request.path == "/live") return {200, "live\n"};
    return is_ready() ? HttpResponse{200, "ready\n"} : HttpResponse{503, "not ready\n"};
  };
  within("cannot serve health probes on " + *settings_.probes, status_of_running([&] {
           probes_ = std::make_unique<HttpServer>(
               parse_address(*settings_.probes).value(), [](std::string_view) { return true; },
               answer);
         }))
      .value();
  log_.info("serving health probes at {}", to_string(probes_->address()));
}

Statistics Runtime::statistics(Role role) const {
  const Monitor& monitor = monitors_.at(role);
  return {{}, broker_counters(), monitor.retries(), monitor.dropped_events()};
}

CountersByBroker Runtime::broker_counters() const {
  CountersByBroker all{{"tcp", {}}, {"shm", {}}, {"rdma", {}}};
  if (extensions().make_broker) all["custom"] = {};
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
  for (const auto& [scheme, sum] : broker_counters()) {
    if (sum.frames == 0) continue;
    log_.info("{} carried {} frames: {} bytes copied, {} work requests, {} registrations", scheme,
              sum.frames, sum.copied_bytes, sum.work_requests, sum.registrations);
  }
}

void Runtime::stop() {
  if (std::exchange(is_stopped_, true)) return;
  metrics_.reset();
  probes_.reset();
  if (!actors_.empty() && log_.shows_info()) log_counters();
  std::for_each(actors_.rbegin(), actors_.rend(), std::mem_fn(&ActorHost::quit));
  for (auto& [role, monitor] : monitors_) monitor.finish();
  for (const ActorHost& actor : monitor_actors_) actor.quit();
  for (const auto& loop : loops_) loop->stop();
}

}  // namespace shardwire
