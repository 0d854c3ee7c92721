#pragma once

#include <shardwire/node_id.hpp>

#include <chrono>
#include <optional>
#include <vector>

namespace shardwire {

struct BarrierOptions {
  /// Release as soon as this many callers are waiting. Later callers form the next round. By
  /// default the barrier waits for every node that has one of `roles`.
  std::optional<int> count{};
  /// The roles that take part, which must include the caller's. Default: only the caller's role.
  std::vector<Role> roles{};
  std::optional<std::chrono::milliseconds> timeout{};  ///< As in `CallOptions`.
};

}  // namespace shardwire
