#pragma once

#include <map>
#include <optional>

#include "storage/table/row_table.hpp"

namespace shardwire {

/// The gradients that a synchronous table has had since its last step, summed for each rank apart,
/// so that the order in which ranks arrive changes no bit.
class StagedUpdates {
 public:
  /// Changes nothing if it fails or throws std::bad_alloc.
  Status add(std::uint32_t rank, std::size_t dim, Write update);

  /// Removes a rank's gradients, unless their step has begun. The caller frees them.
  StagedUpdates take(std::uint32_t rank);
  std::size_t held_bytes() const;

  // A step sums the gradients in the order of the ranks, and then updates each row once. Nothing
  // may be added between `begin_step` and `end_step`.

  void begin_step(Step step) { progress_ = Progress{step}; }
  bool is_stepping() const { return progress_.has_value(); }
  /// Goes on until the step is done, and returns true, or until it has used up `bytes_left` of
  /// gradients. Throws std::bad_alloc or `Error`.
  bool apply_slice(RowTable& table, std::size_t& bytes_left);
  /// Forgets all gradients, also after a failure. Returns the memory that is too large to keep for
  /// the next step, which the caller frees.
  StagedUpdates end_step();

 private:
  struct Progress {
    Step step;
    std::uint32_t summed_through = 0;  // A rank.
    ScanPosition position = 0;
    RowBatch batch{};
    std::size_t rows_done = 0;  // Of the batch.
  };

  std::map<std::uint32_t, RowTable> by_rank_;
  std::optional<Progress> progress_;
};

}  // namespace shardwire
