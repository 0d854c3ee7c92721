// Detects that the process has run out of file descriptors. Otherwise a listener would silently
// stop accepting, and the errors would blame its peers for not connecting.
#pragma once

#include <shardwire/broker/clock.hpp>
#include <shardwire/status.hpp>

#include <functional>
#include <string>

namespace shardwire {

/// Returns `cause`, the failure to set up a link, and appends the descriptor shortage if the
/// process has no descriptors left. Asio and the resolver report a shortage as other errors.
Status with_descriptor_shortage(const Status& cause);

/// Base class of the brokers whose links use file descriptors. Used only on the broker's loop.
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
