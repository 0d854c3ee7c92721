#pragma once

#include <algorithm>
#include <cstring>
#include <limits>
#include <vector>

#include "storage/table/row_store.hpp"

namespace shardwire {

/// Allocates row ids. Each lane claims runs of consecutive ids, and has its own free list.
///
/// A table in memory has one lane. One in files has a lane for each partition, because saves and
/// scans go by partition, and would otherwise read a page once for every row on it. Runs start with
/// one id and double up to `max_run` as the table grows, so that at most half of the claimed ids
/// lie unused.
class RowIds {
 public:
  RowIds(std::size_t lanes, RowId max_run) : lanes_(lanes), max_run_(max_run) {}

  std::size_t lanes() const { return lanes_.size(); }

  /// The id that `take` will allocate, or 0 if the ids have run out.
  RowId next(std::size_t lane) {
    const Lane& state = source_for(lane);
    if (state.free != 0) return state.free;
    if (state.left != 0) return state.next;
    return unclaimed_ + run_ - 1 <= std::numeric_limits<RowId>::max()
               ? static_cast<RowId>(unclaimed_)
               : 0;
  }

  void take(std::size_t lane, const RowStore& rows) {
    Lane& state = source_for(lane);
    if (state.free != 0) {
      std::memcpy(&state.free, rows[state.free], sizeof(RowId));
      --free_ids_;
      return;
    }
    if (state.left == 0) {
      state.next = static_cast<RowId>(std::exchange(unclaimed_, unclaimed_ + run_));
      state.left = run_;
      if (run_ < max_run_ && unclaimed_ >= 4 * lanes_.size() * run_) run_ *= 2;
    }
    ++state.next;
    --state.left;
  }

  /// Allocates `count` consecutive ids and returns the first, or 0 if only `take` will do.
  RowId take_consecutive(std::size_t count) {
    if (lanes_.size() > 1 || max_run_ > 1 || free_ids_ != 0 ||
        unclaimed_ + count - 1 > std::numeric_limits<RowId>::max())
      return 0;
    return static_cast<RowId>(std::exchange(unclaimed_, unclaimed_ + count));
  }

  void give(std::size_t lane, RowId row, const RowStore& rows) {
    std::memcpy(rows[row], &lanes_[lane].free, sizeof(RowId));
    lanes_[lane].free = row;
    ++free_ids_;
  }

 private:
  struct Lane {
    RowId next = 0;
    RowId left = 0;
    RowId free = 0;  // The head of the free list. Each erased row holds the next row's id.
  };

  /// Once many ids are free, a lane takes other lanes' ids. Otherwise the files would grow without
  /// end as the keys in use move from one partition to the next.
  Lane& source_for(std::size_t lane) {
    if (lanes_[lane].free != 0 ||
        free_ids_ <= std::max<std::uint64_t>(unclaimed_ / 8, lanes_.size()))
      return lanes_[lane];
    while (lanes_[lender_].free == 0) lender_ = (lender_ + 1) % lanes_.size();
    return lanes_[lender_];
  }

  std::vector<Lane> lanes_;
  std::uint64_t free_ids_ = 0;
  std::size_t lender_ = 0;
  RowId max_run_;
  RowId run_ = 1;
  std::uint64_t unclaimed_ = 1;  // A multiple of `run_`, so that runs start where pages do.
};

}  // namespace shardwire
