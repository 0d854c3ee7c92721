#pragma once

#include <cstdint>

namespace shardwire {

/// Decides which frames may overtake which, in a link's send queue or in a mailbox.
struct Precedence {
  /// How often a frame may be overtaken, so that a flood of urgent frames cannot starve it.
  static constexpr std::uint16_t most_passes = 1024;

  std::uint64_t peer = 0;
  std::uint64_t stream = 0;
  std::uint32_t priority = 0;
  std::uint16_t passes_left = most_passes;

  /// Whether a later frame may overtake this one. If so, that is counted against `passes_left`.
  bool lets_pass(const Precedence& later) {
    const bool is_of_same_stream = peer == later.peer && stream == later.stream;
    if (later.priority <= priority || is_of_same_stream || passes_left == 0) return false;
    --passes_left;
    return true;
  }
};

}  // namespace shardwire
