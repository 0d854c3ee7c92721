#pragma once

#include "actors/monitor/monitor.hpp"

namespace shardwire {

class HttpServer;

/// Serves /metrics, /health and /survey over HTTP, on threads of its own.
class MetricsEndpoint {
 public:
  /// Called on an HTTP thread, and may block.
  using Source = std::function<MetricsSnapshot()>;

  /// Listens on the address in the metrics setting. Throws `Error`.
  MetricsEndpoint(const Settings& settings, const Source& take_snapshot);
  MetricsEndpoint(const MetricsEndpoint&) = delete;
  MetricsEndpoint& operator=(const MetricsEndpoint&) = delete;
  /// Waits for the HTTP requests in progress, so the source must still be able to answer.
  ~MetricsEndpoint();

  std::string address() const;

 private:
  std::unique_ptr<HttpServer> server_;
};

}  // namespace shardwire
