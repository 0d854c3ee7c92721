#pragma once

#include <map>

#include "storage/row_table.hpp"

namespace shardwire {

/// The gradients that a synchronous table has had since its last step, summed for each rank apart,
/// so that the order in which ranks arrive changes no bit.
class StagedUpdates {
 public:
  /// Changes nothing if it fails or throws std::bad_alloc.
  Status add(std::uint32_t rank, std::size_t dim, Write update);

  void discard(std::uint32_t rank) { by_rank_.erase(rank); }

  /// Sums them in the order of the ranks, and takes one step on each row. They are gone afterwards,
  /// even if that fails.
  Status apply_to(RowTable& table, Step step);

 private:
  Status sum_and_apply(RowTable& table, Step step);

  std::map<std::uint32_t, RowTable> by_rank_;
};

}  // namespace shardwire
