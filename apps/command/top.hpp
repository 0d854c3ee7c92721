#pragma once

#include <string>

namespace shardwire::command {

struct TopOptions {
  std::string address;
  double interval_seconds = 1;
  bool once = false;
  bool json = false;
};

/// Shows a running job, from its metrics endpoint. Throws if that cannot be read at first.
int top(const TopOptions& options);

}  // namespace shardwire::command
