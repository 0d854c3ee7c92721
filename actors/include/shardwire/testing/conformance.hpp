/// The checks that every broker must pass. Link `shardwire::testing`. See docs/contributing.md.
#pragma once

#include <shardwire/broker.hpp>

#include <string>
#include <vector>

namespace shardwire {

struct BrokerUnderTest {
  /// Creates a loop with the broker registered under `address`'s scheme. Called twice per check.
  std::function<std::unique_ptr<Loop>()> make_loop;
  /// Where to listen, with port 0.
  Address address;
  /// Runs the listener in a forked process. The calling process must have no other threads.
  bool across_processes = false;
};

std::vector<std::string> broker_checks();  ///< The names of all checks.

/// Runs one of `broker_checks()`. On failure, the status says what the broker did wrong.
Status check_broker(const std::string& check, const BrokerUnderTest& broker);

}  // namespace shardwire
