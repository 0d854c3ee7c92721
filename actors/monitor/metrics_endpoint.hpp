#pragma once

#include "actors/actor/actor.hpp"

namespace shardwire {

class HttpServer;

/// Serves the census's surveys over HTTP, on threads of its own.
class MetricsEndpoint {
 public:
  /// Listens where the metrics setting says. Throws `Error`.
  MetricsEndpoint(const Settings& settings, const Mailbox& census);
  MetricsEndpoint(const MetricsEndpoint&) = delete;
  MetricsEndpoint& operator=(const MetricsEndpoint&) = delete;
  /// Waits for the requests that are under way, which need the census's loop.
  ~MetricsEndpoint();

  std::string address() const;

 private:
  std::unique_ptr<HttpServer> server_;
};

}  // namespace shardwire
