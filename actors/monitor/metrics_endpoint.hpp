#pragma once

#include <future>

#include "actors/runtime/actor.hpp"

namespace httplib {
class Server;
}

namespace shardwire {

/// Serves the census's surveys over HTTP, on threads of its own.
class MetricsEndpoint {
 public:
  /// Listens where the metrics setting says. Throws `Error`.
  MetricsEndpoint(const Settings& settings, const Mailbox& census);
  MetricsEndpoint(const MetricsEndpoint&) = delete;
  MetricsEndpoint& operator=(const MetricsEndpoint&) = delete;
  /// Waits for the requests that are under way, which need the census's loop.
  ~MetricsEndpoint();

  std::string address() const { return to_string(address_); }

 private:
  Address address_;
  std::unique_ptr<httplib::Server> server_;
  std::future<void> listener_;
};

}  // namespace shardwire
