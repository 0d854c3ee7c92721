#pragma once

#include "actors/monitor/monitor.hpp"
#include "transport/http/http_server.hpp"

namespace shardwire {

/// Called on an HTTP thread, and may block. It must keep working until the server is destroyed.
using MetricsSource = std::function<MetricsSnapshot()>;

/// Serves /metrics, /health and /survey at the address in the metrics setting. Throws `Error`.
std::unique_ptr<HttpServer> start_metrics_server(const Settings& settings, const Log& log,
                                                 const MetricsSource& take_snapshot);

std::string to_prometheus_text(const MetricsSnapshot& snapshot);

}  // namespace shardwire
