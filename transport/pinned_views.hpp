#pragma once

#include <shardwire/broker/frame.hpp>

#include <map>

#include "storage/memory/segment.hpp"

namespace shardwire {

/// Views of segments that a link's peer may access directly until it answers the request that named
/// them. Holding the views until then keeps their owners from reusing the pages.
class PinnedViews {
 public:
  void add(const wire::Header& request, Bytes view) {
    views_.emplace(id_of(request), std::move(view));
  }

  /// Call for each frame that arrives.
  void release_for(const wire::Header& header) {
    if (header.is_reply() && !views_.empty()) views_.erase(id_of(header));
  }

  /// Call when the link closes. The peer may still use the pages, so they are marked as unreusable.
  void abandon() {
    for (const auto& [request, view] : std::exchange(views_, {})) {
      if (Segment* segment = Segment::of(view)) segment->mark_unreusable();
    }
  }

 private:
  using RequestId = std::pair<std::uint64_t, std::uint64_t>;

  static RequestId id_of(const wire::Header& header) {
    return {header.stream(), header.sequence()};
  }

  std::multimap<RequestId, Bytes> views_;
};

}  // namespace shardwire
