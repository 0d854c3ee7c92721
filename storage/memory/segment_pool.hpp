#pragma once

#include "storage/memory/segment.hpp"

namespace shardwire {

/// Reuses segments, so that peers map them, and network cards register them, only once. An
/// unreusable segment is never reused. Thread-safe.
class SegmentPool {
 public:
  /// The pool grows on demand, until its used and free segments total `max_bytes`.
  explicit SegmentPool(std::size_t max_bytes);

  /// `size` uninitialised bytes, or an empty view if the pool cannot grow that far.
  MutableBytes take(std::size_t size) const;

 private:
  class State;

  std::shared_ptr<State> state_;
};

}  // namespace shardwire
