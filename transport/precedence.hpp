#pragma once

#include <cstdint>

namespace shardwire {

/// Where a frame stands in a queue, be that a link's or a mailbox.
struct Precedence {
  /// So that no flood of urgent frames starves the rest.
  static constexpr std::uint16_t most_passes = 1024;

  std::uint64_t peer = 0;
  std::uint64_t stream = 0;
  std::uint32_t priority = 0;
  std::uint16_t passes_left = most_passes;

  /// Whether a later frame may go ahead of this one, which then counts as passed.
  bool lets_pass(const Precedence& later) {
    const bool is_of_same_stream = peer == later.peer && stream == later.stream;
    if (later.priority <= priority || is_of_same_stream || passes_left == 0) return false;
    --passes_left;
    return true;
  }
};

}  // namespace shardwire
