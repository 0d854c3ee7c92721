// Updates batches of scattered rows in place. As with the row kernels, every instruction set gives
// the same bits.
#pragma once

#include "storage/kernels/row_kernels.hpp"

namespace shardwire {

/// An update's parameters other than its gradients.
struct Step {
  float learning_rate = 0;
  std::uint64_t number = 1;
  std::uint32_t rank = 0;  ///< Makes workers that are at the same number round differently.
};

/// Rows, and a gradient or a delta for each. A 16-bit row is widened, changed, and then rounded
/// stochastically, with random bits that depend only on `rounding_seed` and the row's key.
struct RowChanges {
  ScatteredRows rows;
  ScatteredRows states;
  BatchRows<const float> values;
  std::span<const Key> keys;
  std::uint64_t rounding_seed;
  float* scratch;  ///< Room for two rows and one state.
};

BadValues add_to_rows(const RowChanges& changes);
/// `rule` is for a custom optimizer, and may throw.
BadValues optimize_rows(const RowChanges& changes, const Optimizer& optimizer, Step step,
                        const UpdateRule& rule);

}  // namespace shardwire
