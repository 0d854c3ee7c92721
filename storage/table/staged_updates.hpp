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

  /// Whether the rank's last successful `add` had a NaN or an infinity.
  bool had_non_finite_values(std::uint32_t rank) const {
    return by_rank_.at(rank).had_non_finite_values();
  }
  bool is_empty() const { return by_rank_.empty(); }
  bool has_gradient_for(Key key) const;
  /// Whether any rank other than the `count` from `first` on has a gradient.
  bool has_ranks_outside(std::uint32_t first, std::uint32_t count) const;

  /// Removes and returns a rank's gradients, for the caller to free. During a step it does nothing,
  /// and while measuring it leaves them for `end_step` to remove.
  StagedUpdates take(std::uint32_t rank);
  std::size_t held_bytes() const;

  // These are for moving and copying rows, and must not be called once a step has had a slice. They
  // throw std::bad_alloc or `Error`.

  /// Reads the sums of a rank that has staged something.
  void get(std::uint32_t rank, std::span<const Key> keys, std::span<float> sums);
  void put(std::uint32_t rank, std::size_t dim, std::span<const Key> keys,
           std::span<const float> sums);
  struct Cursor {
    std::uint32_t rank = 0;
    ScanPosition position = 0;
  };
  /// The next batch of gradients, which are those of `cursor.rank` as it is then. Empty at the end.
  RowBatch scan(Cursor& cursor);
  /// Forgets all ranks' gradients for these keys.
  void erase(std::span<const Key> keys);

  using KeyFilter = std::function<bool(Key)>;
  /// Calls `visit(rank, keys, sums)` with batches of the gradients whose keys `is_wanted` accepts.
  void copy_if(const KeyFilter& is_wanted,
               const std::function<void(std::uint32_t, std::span<const Key>,
                                        std::span<const float>)>& visit);
  /// Forgets one rank's gradients, or else all ranks', for the keys that `is_unwanted` accepts.
  void erase_if(const KeyFilter& is_unwanted, std::optional<std::uint32_t> rank = std::nullopt);

  // A step sums the gradients in the order of the ranks, and then updates each row once. Nothing
  // may be added between `begin_step` and `end_step`.

  /// `scale` multiplies the sum, and `scale_by_rank` the gradients of those ranks.
  void begin_step(Step step, float scale, std::map<std::uint32_t, float> scale_by_rank) {
    progress_ = Progress{step, scale, std::move(scale_by_rank)};
  }
  /// Begins a pass that is made like a step, but keeps the gradients and changes no row. It only
  /// finds `squared_norm`.
  void begin_measuring() { progress_ = Progress{.only_measures = true}; }
  /// The sum of squares of the summed gradients, once `apply_slice` has returned true.
  double squared_norm() const { return progress_->squares; }
  bool is_stepping() const { return progress_.has_value(); }
  /// Continues the step, and subtracts the gradient bytes processed from `bytes_left`. Returns true
  /// when done, or false when `bytes_left` runs out. Throws std::bad_alloc or `Error`.
  bool apply_slice(RowTable& table, std::size_t& bytes_left);
  /// Unless it was measuring, forgets all gradients, also after a failure. Returns the memory that
  /// is too large to keep for the next step, which the caller frees.
  StagedUpdates end_step();

 private:
  struct Progress {
    Step step{};
    float scale = 1;
    std::map<std::uint32_t, float> scale_by_rank{};
    bool only_measures = false;
    std::unique_ptr<RowTable> own_sum{};  // Most steps sum into the lowest rank's table instead.
    std::uint32_t next_rank = 0;          // The ranks below it have been added to the sum.
    double squares = 0;
    Status refusal{};  // Why some rows could not be created. It is thrown at the end.
    std::vector<std::uint32_t> taken_ranks{};
    ScanPosition position = 0;
    RowBatch batch{};
    std::size_t rows_done = 0;  // How many rows of `batch` have been applied.
  };

  RowTable& sums_of(std::uint32_t rank, std::size_t dim);
  RowTable& sum();
  void add_to_sum(std::uint32_t rank, std::span<const Key> keys, std::span<const float> rows);
  void finish_rows(RowTable& table, std::span<const Key> keys, std::span<const float> sums);

  std::map<std::uint32_t, RowTable> by_rank_;
  std::optional<Progress> progress_;
};

}  // namespace shardwire
