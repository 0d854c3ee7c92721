#pragma once

#include <map>
#include <optional>

#include "storage/table/row_table.hpp"

namespace shardwire {

/// The gradients that a synchronous table has received since its last step. Each rank's are summed
/// separately, so that the result does not depend on the order in which the ranks' updates arrive.
class StagedUpdates {
 public:
  /// Changes nothing if it fails or throws std::bad_alloc.
  Status add(std::uint32_t rank, std::size_t dim, Write update);

  /// Removes and returns a rank's gradients, for the caller to free. Does nothing during a step.
  StagedUpdates take(std::uint32_t rank);
  std::size_t held_bytes() const;

  // A step sums the gradients in the order of the ranks, and then updates each row once. Nothing
  // may be added between `begin_step` and `end_step`.

  void begin_step(Step step) { progress_ = Progress{step}; }
  bool is_stepping() const { return progress_.has_value(); }
  /// Continues the step, and subtracts the gradient bytes processed from `bytes_left`. Returns true
  /// when done, or false when `bytes_left` runs out. Throws std::bad_alloc or `Error`.
  bool apply_slice(RowTable& table, std::size_t& bytes_left);
  /// Forgets all gradients, also after a failure. Returns the memory that is too large to keep for
  /// the next step, which the caller frees.
  StagedUpdates end_step();

 private:
  struct Progress {
    Step step;
    std::uint32_t summed_through = 0;  // The last rank that has been added to the sum.
    ScanPosition position = 0;
    RowBatch batch{};
    std::size_t rows_done = 0;  // How many rows of `batch` have been applied.
  };

  std::map<std::uint32_t, RowTable> by_rank_;
  std::optional<Progress> progress_;
};

}  // namespace shardwire
