#pragma once

#include "storage/memory/segment.hpp"

namespace shardwire {

/// Zeroed pages with two mappings: `own()`, whose address never changes, and a segment to lend to
/// peers. Revoking the peers' access needs no cooperation from them.
class ShareablePages {
 public:
  /// The pages are private unless `share` is set and a segment is available. Throws std::bad_alloc.
  ShareablePages(std::size_t size, bool share);

  const MutableBytes& own() const { return own_; }

  /// The same bytes, to lend. Empty if the pages are private.
  MutableBytes lendable() const { return segment_ ? MutableBytes(segment_) : MutableBytes(); }

  bool is_unreusable() const { return segment_ && segment_->is_unreusable(); }

  /// If a peer may still access the lent pages, remaps `own()` to a copy of them and returns true.
  /// Other threads may read `own()` meanwhile.
  bool take_back() noexcept;

 private:
  bool move_to_new_segment() noexcept;

  MutableBytes own_;
  std::shared_ptr<Segment> segment_;
};

}  // namespace shardwire
