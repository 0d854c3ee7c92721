// Moves batches of scattered rows to and from a caller's floats. All row kernels are compiled for
// several instruction sets and chosen at run time. Every set gives the same bits, except for the
// sign and payload of a NaN.
#pragma once

#include <cstdint>
#include <span>

#include "storage/schema/row_layout.hpp"

namespace shardwire {

struct ScatteredRows {
  std::span<std::byte* const> at;
  RowFormat format{};
};

/// A batch's rows in the caller's buffer, one for each scattered row. They are consecutive from
/// `first` or, with `slots`, row `i` is `slots[i] - slots[0]` rows after `first`.
template <class Element>
struct BatchRows {
  Element* first = nullptr;
  const std::uint32_t* slots = nullptr;
  std::size_t gap = 0;  ///< Elements between one row's end and the next one's start.

  Element* row(std::size_t i, std::size_t width) const {
    return first + ((slots == nullptr ? i : slots[i] - slots[0]) * (width + gap));
  }
};

/// Values that a write could not store as they were meant.
struct BadValues {
  bool not_finite = false;  ///< An update had a NaN or an infinity.
  bool clamped = false;     ///< A result was too large for fp16.
};

void gather_rows(ScatteredRows rows, BatchRows<float> values);
/// Rounds to the nearest value. Returns whether it had to clamp any.
bool assign_rows(ScatteredRows rows, BatchRows<const float> values);

/// These two copy rows as they are stored.
void copy_from_rows(ScatteredRows rows, BatchRows<std::byte> bytes);
void copy_to_rows(ScatteredRows rows, BatchRows<const std::byte> bytes);

/// These two convert `format.width` contiguous values. `to_stored` is like `assign_rows`.
void from_stored(RowFormat format, const std::byte* from, float* to);
bool to_stored(RowFormat format, const float* from, std::byte* to);

double sum_of_squares(std::span<const float> values);

}  // namespace shardwire
