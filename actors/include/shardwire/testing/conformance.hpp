/// The checks that every broker must pass. Link `shardwire::testing`. docs/contributing.md is the
/// guide.
#pragma once

#include <shardwire/broker.hpp>

#include <string>
#include <vector>

namespace shardwire {

struct BrokerUnderTest {
  /// Makes a loop that has the broker under the address's scheme. Called twice for each check.
  std::function<std::unique_ptr<Loop>()> make_loop;
  /// Where to listen, with port 0.
  Address address;
  /// Puts the listener in a forked process. The caller must have no other threads.
  bool across_processes = false;
};

std::vector<std::string> broker_checks();

/// Runs one of `broker_checks`. A failure says what the broker did wrong.
Status check_broker(const std::string& check, const BrokerUnderTest& broker);

}  // namespace shardwire
