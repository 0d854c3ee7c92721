#pragma once

#include <shardwire/node_id.hpp>

#include <chrono>
#include <optional>
#include <vector>

namespace shardwire {

struct BarrierOptions {
  /// Release as soon as this many callers wait. Later ones form the next generation. By default
  /// the barrier waits for every node of its roles.
  std::optional<int> count{};
  /// Who meets, with the caller's own role among them. By default only that one.
  std::vector<Role> roles{};
  std::optional<std::chrono::milliseconds> timeout{};
};

}  // namespace shardwire
