#pragma once

#include "storage/memory/segment.hpp"

namespace shardwire {

/// Hands the same segments out again, so that peers map them, and network cards register them,
/// only once. A spoiled segment never comes back. Any thread may use it.
class SegmentPool {
 public:
  /// It grows on demand, until its segments have `most_bytes`, in use or not.
  explicit SegmentPool(std::size_t max_bytes);

  /// `size` bytes with any contents, or none if the pool cannot grow that far.
  MutableBytes take(std::size_t size) const;

 private:
  class State;

  std::shared_ptr<State> state_;
};

}  // namespace shardwire
