// Reads scattered rows in place, for mirrors and checkpoints. Every instruction set gives the same
// bits.
#pragma once

#include "storage/kernels/bag_kernels.hpp"
#include "storage/kernels/row_kernels.hpp"

namespace shardwire {

/// The start of an int8 row. Each of the bytes behind it stands for `middle + byte * step`.
struct Int8Scale {
  float middle;
  float step;
};

struct ServedFormat {
  std::size_t width = 0;
  MirrorDtype dtype = MirrorDtype::float32;

  static ServedFormat of(RowFormat format) {
    return {format.width, static_cast<MirrorDtype>(format.dtype)};
  }
  bool is_int8() const { return dtype == MirrorDtype::int8; }
  /// Not for int8.
  RowFormat plain() const { return {width, static_cast<Dtype>(dtype)}; }
  std::size_t bytes() const { return is_int8() ? sizeof(Int8Scale) + width : plain().bytes(); }
  bool operator==(const ServedFormat&) const = default;
};

struct ServedRows {
  std::span<std::byte* const> at;
  ServedFormat format;
};

/// Writes the rows to `values`, one after the other.
void widen_served(ServedRows rows, float* values);
/// The reverse. Returns whether it had to clamp any value. An int8 row that has a NaN or an
/// infinity becomes all NaN.
bool narrow_served(ServedRows rows, const float* values);
/// Like `pool_rows`. Entry `i` is row `i`, and the vectors are contiguous.
void pool_served(const Bagging& bags, ServedRows rows, float* vectors);

}  // namespace shardwire
