// Noticing that the process has run out of file descriptors. Without this, a listener only stops
// accepting, and its peers are blamed for not coming.
#pragma once

#include <shardwire/broker/clock.hpp>
#include <shardwire/status.hpp>

#include <functional>
#include <string>

namespace shardwire {

/// For a link that broke while it was being made: `cause`, with the lack of descriptors added if
/// the process has none left. Asio and the resolver report that lack as other errors.
Status with_descriptor_shortage(const Status& cause);

/// A base of the brokers whose links take descriptors. Used only on their loop.
class DescriptorWatch {
 public:
  using Log = std::function<void(const std::string&)>;

  void log_shortages_to(Log log) { log_ = std::move(log); }

  /// Logs `consequence` if the process has no descriptor left, at most once a minute.
  void check_descriptors(Time now, std::string_view consequence);

 private:
  Log log_;
  Time quiet_until_;
};

}  // namespace shardwire
