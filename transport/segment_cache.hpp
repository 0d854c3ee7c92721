#pragma once

#include <unordered_map>

#include "storage/memory/segment.hpp"

namespace shardwire {

/// A broker's state for each segment. It is keyed by segment id and not by address, because an
/// address can be reused for other memory and an id cannot.
template <class Value>
class SegmentCache {
 public:
  Value* find(const Segment& segment) {
    const auto found = entries_.find(segment.id());
    return found == entries_.end() ? nullptr : &found->second.value;
  }

  Value& add(Segment& segment, Value value) {
    return entries_.emplace(segment.id(), Entry{segment.weak_from_this(), std::move(value)})
        .first->second.value;
  }

  /// Drops the entries of destroyed segments, after calling `forget(id, value)` for each.
  void sweep(auto forget) {
    if (const std::uint64_t ended = Segment::ended(); std::exchange(ended_, ended) == ended) return;
    std::erase_if(entries_, [&](const auto& entry) {
      const bool has_ended = entry.second.segment.expired();
      if (has_ended) forget(entry.first, entry.second.value);
      return has_ended;
    });
  }

 private:
  struct Entry {
    std::weak_ptr<Segment> segment;
    Value value;
  };

  std::unordered_map<std::uint64_t, Entry> entries_;
  std::uint64_t ended_ = 0;
};

}  // namespace shardwire
