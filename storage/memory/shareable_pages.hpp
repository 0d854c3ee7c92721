#pragma once

#include "storage/memory/segment.hpp"

namespace shardwire {

/// Zeroed pages at an address that never changes, which peers may use under another: that of a
/// segment. Taking them back needs no help from the peers.
class ShareablePages {
 public:
  /// They stay private unless `share` is set and a segment can be had. Throws std::bad_alloc.
  ShareablePages(std::size_t size, bool share);

  const MutableBytes& own() const { return own_; }

  /// The same bytes, to lend. Empty if the pages are private.
  MutableBytes lendable() const { return segment_ ? MutableBytes(segment_) : MutableBytes(); }

  bool is_spoiled() const { return segment_ && segment_->spoiled(); }

  /// If anyone may still use what was lent, leaves them the old pages and goes on with a copy.
  /// Other threads may read meanwhile. Returns whether it did.
  bool take_back() noexcept;

 private:
  bool move_to_new_segment() noexcept;

  MutableBytes own_;
  std::shared_ptr<Segment> segment_;
};

}  // namespace shardwire
