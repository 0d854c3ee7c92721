// Pools rows into bags' vectors, and spreads those vectors' gradients back to the rows. As with the
// row kernels, every instruction set gives the same bits.
#pragma once

#include <cstdint>
#include <span>

namespace shardwire {

/// Which rows each bag holds. Entries are numbered consecutively across all bags. If there are
/// `rows` but no `ends`, each entry is a bag.
struct Bagging {
  std::span<const std::uint32_t> ends;  ///< For each bag, one past its last entry.
  std::span<const std::uint32_t> rows;  ///< Each entry's row. If empty, entry `i` is row `i`.
  std::span<const float> weights;       ///< Each entry's weight. If empty, all are 1.
  std::size_t stride = 0;  ///< Floats from one bag's vector to the next. 0 if they are contiguous.
  bool is_mean = false;    ///< Divides each bag's vector by its number of entries.
  float factor = 1;        ///< Multiplies each bag's vector.

  float factor_for(std::size_t entries) const {
    return is_mean && entries > 1 ? factor / static_cast<float>(entries) : factor;
  }
};

/// Sets each bag's vector to the weighted sum of its rows. `rows` is a contiguous array.
void pool_rows(const Bagging& bags, std::size_t width, const float* rows, float* vectors);
/// The backward pass of `pool_rows`: adds each bag's vector, weighted, to the bag's rows.
void spread_to_rows(const Bagging& bags, std::size_t width, const float* vectors, float* rows);

}  // namespace shardwire
