#include "storage/kernels/row_kernels.hpp"

#include <algorithm>
#include <array>
#include <cstring>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "storage/kernels/row_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "storage/kernels/row_vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardwire::HWY_NAMESPACE {
namespace {

HWY_INLINE void copy_row(const std::byte* from, std::byte* to, std::size_t bytes) {
  const hn::ScalableTag<float> d;
  const std::size_t vector_bytes = hn::Lanes(d) * sizeof(float);
  std::size_t at = 0;
  for (; at + vector_bytes <= bytes; at += vector_bytes) {
    hn::StoreU(hn::LoadU(d, reinterpret_cast<const float*>(from + at)), d,
               reinterpret_cast<float*>(to + at));
  }
  for (; at + 4 <= bytes; at += 4) std::memcpy(to + at, from + at, 4);
  if (at < bytes) std::memcpy(to + at, from + at, 2);
}

void copy_from(ScatteredRows rows, BatchRows<std::byte> to) {
  const std::size_t bytes = rows.format.bytes();
  each_row(rows, {},
           [=](std::size_t i) HWY_ATTR { copy_row(rows.at[i], to.row(i, bytes), bytes); });
}

void copy_to(ScatteredRows rows, BatchRows<const std::byte> from) {
  const std::size_t bytes = rows.format.bytes();
  each_row(rows, {},
           [=](std::size_t i) HWY_ATTR { copy_row(from.row(i, bytes), rows.at[i], bytes); });
}

void gather_narrow(ScatteredRows rows, BatchRows<float> values) {
  each_row(rows, {}, [=](std::size_t i) HWY_ATTR {
    widen_row(rows.format, rows.at[i], values.row(i, rows.format.width));
  });
}

bool narrow_row(RowFormat format, const float* from, std::byte* row) {
  if (format.dtype == Dtype::bf16) {
    narrow(Type::bfloat16, from, row, format.width);
    return false;
  }
  bool has_clamped = false;
  std::array<float, 256> block;
  for (std::size_t at = 0; at < format.width; at += block.size()) {
    const std::size_t count = std::min(block.size(), format.width - at);
    each_vector(count, [&](auto d, std::size_t i) HWY_ATTR {
      hn::StoreU(clamped_to_fp16(hn::LoadU(d, from + at + i), d, has_clamped), d, &block[i]);
    });
    narrow(Type::float16, block.data(), row + (at * sizeof(Float16)), count);
  }
  return has_clamped;
}

bool assign_narrow(ScatteredRows rows, BatchRows<const float> values) {
  bool has_clamped = false;
  each_row(rows, {}, [&](std::size_t i) HWY_ATTR {
    has_clamped |= narrow_row(rows.format, values.row(i, rows.format.width), rows.at[i]);
  });
  return has_clamped;
}

// Sums short blocks in float, and those sums in double.
double total_of_squares(std::span<const float> values) {
  constexpr std::size_t block_floats = 4096;
  double total = 0;
  for (std::size_t at = 0; at < values.size(); at += block_floats)
    total += sum_of_squares<32>({}, values.subspan(at, std::min(block_floats, values.size() - at)));
  return total;
}

}  // namespace
}  // namespace shardwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwire {

HWY_EXPORT(copy_from);
HWY_EXPORT(copy_to);
HWY_EXPORT(gather_narrow);
HWY_EXPORT(narrow_row);
HWY_EXPORT(assign_narrow);
HWY_EXPORT(total_of_squares);

void gather_rows(ScatteredRows rows, BatchRows<float> values) {
  if (rows.format.is_narrow()) return HWY_DYNAMIC_DISPATCH(gather_narrow)(rows, values);
  copy_from_rows(
      rows, {reinterpret_cast<std::byte*>(values.first), values.slots, values.gap * sizeof(float)});
}

bool assign_rows(ScatteredRows rows, BatchRows<const float> values) {
  if (rows.format.is_narrow()) return HWY_DYNAMIC_DISPATCH(assign_narrow)(rows, values);
  copy_to_rows(rows, {reinterpret_cast<const std::byte*>(values.first), values.slots,
                      values.gap * sizeof(float)});
  return false;
}

void copy_from_rows(ScatteredRows rows, BatchRows<std::byte> bytes) {
  HWY_DYNAMIC_DISPATCH(copy_from)(rows, bytes);
}

void copy_to_rows(ScatteredRows rows, BatchRows<const std::byte> bytes) {
  HWY_DYNAMIC_DISPATCH(copy_to)(rows, bytes);
}

void from_stored(RowFormat format, const std::byte* from, float* to) {
  if (format.is_narrow())
    return widen(format.dtype == Dtype::bf16 ? Type::bfloat16 : Type::float16, from, to,
                 format.width);
  std::copy_n(from, format.bytes(), reinterpret_cast<std::byte*>(to));
}

bool to_stored(RowFormat format, const float* from, std::byte* to) {
  if (format.is_narrow()) return HWY_DYNAMIC_DISPATCH(narrow_row)(format, from, to);
  std::copy_n(reinterpret_cast<const std::byte*>(from), format.bytes(), to);
  return false;
}

double sum_of_squares(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(total_of_squares)(values);
}

}  // namespace shardwire
#endif
