// Loops and conversions that the row kernels share. Highway includes this once for each instruction
// set, which is why its guard toggles.
#if defined(SHARDWIRE_ROW_VECTORS) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDWIRE_ROW_VECTORS
#undef SHARDWIRE_ROW_VECTORS
#else
#define SHARDWIRE_ROW_VECTORS
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "storage/kernels/element_kernels.hpp"
#include "storage/kernels/prefetch.hpp"
#include "storage/kernels/row_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardwire::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// About as many cache misses as a core can have outstanding.
inline constexpr std::size_t lines_ahead = 32;
inline constexpr float largest_fp16 = 65504;

/// Calls `lanes(tag, offset)` over a row: with whole vectors, then with single floats.
HWY_INLINE void each_vector(std::size_t width, auto lanes) {
  const hn::ScalableTag<float> whole;
  std::size_t at = 0;
  for (; at + hn::Lanes(whole) <= width; at += hn::Lanes(whole)) lanes(whole, at);
  for (; at < width; ++at) lanes(hn::CappedTag<float, 1>(), at);
}

/// Calls `block(tag, count, offset)` over a row, for `count` SIMD vectors at a time: 4, 2 or 1.
HWY_INLINE void each_block(std::size_t width, auto block) {
  const hn::ScalableTag<float> whole;
  const std::size_t lanes = hn::Lanes(whole);
  std::size_t at = 0;
  for (; at + (4 * lanes) <= width; at += 4 * lanes) block(whole, hwy::SizeTag<4>(), at);
  for (; at + (2 * lanes) <= width; at += 2 * lanes) block(whole, hwy::SizeTag<2>(), at);
  for (; at + lanes <= width; at += lanes) block(whole, hwy::SizeTag<1>(), at);
  for (; at + 4 <= width && lanes > 4; at += 4)
    block(hn::CappedTag<float, 4>(), hwy::SizeTag<1>(), at);
  for (; at < width; ++at) block(hn::CappedTag<float, 1>(), hwy::SizeTag<1>(), at);
}

/// Calls `visit(vector, offset)` for the first `Count` of four SIMD vectors, which stay in
/// registers.
template <std::size_t Count>
HWY_INLINE void each_of(auto d, hwy::SizeTag<Count> /*count*/, auto& a, auto& b, auto& c, auto& e,
                        auto visit) {
  visit(a, 0);
  if constexpr (Count > 1) visit(b, hn::Lanes(d));
  if constexpr (Count > 2) visit(c, 2 * hn::Lanes(d));
  if constexpr (Count > 2) visit(e, 3 * hn::Lanes(d));
}

/// Calls `visit(index)` for each row, while prefetching the next rows and their state.
///
/// A row's first prefetch waits for a page walk. Long visits keep those walks from overlapping, so
/// with `has_long_visits` several rows' first lines are requested back to back.
template <bool has_long_visits = false>
HWY_INLINE void each_row(ScatteredRows rows, ScatteredRows states, auto visit) {
  constexpr std::size_t walked_rows = 16;
  constexpr std::size_t most_bytes = lines_ahead * cache_line_bytes;
  const std::size_t count = rows.at.size();
  if (count == 0) return;
  const std::size_t row_bytes = std::min(rows.format.bytes(), most_bytes);
  const std::size_t state_bytes = std::min(states.format.bytes(), most_bytes);
  const std::size_t lines = (row_bytes + state_bytes + cache_line_bytes - 1) / cache_line_bytes;
  const std::size_t ahead = std::min(std::max<std::size_t>(lines_ahead / lines, 1), count);
  // Without always_inline, the compiler removes the call as having no effect.
  const auto fetch = [&](std::size_t i) __attribute__((always_inline)) {
    prefetch_row(rows.at[i], row_bytes);
    if (state_bytes != 0) prefetch_row(states.at[i], state_bytes);
  };
  for (std::size_t i = 0; i < ahead; ++i) fetch(i);
  for (std::size_t i = 0; i < count; ++i) {
    if (has_long_visits && i % walked_rows == 0) {
      for (std::size_t next = i + ahead; next < std::min(i + ahead + walked_rows, count); ++next) {
        __builtin_prefetch(rows.at[next]);
        if (state_bytes != 0) __builtin_prefetch(states.at[next]);
      }
    }
    if (i + ahead < count) fetch(i + ahead);
    visit(i);
  }
}

template <class Tag>
HWY_INLINE auto load_bf16(Tag d, const std::byte* row, std::size_t at) {
  const auto halves =
      hn::LoadU(hn::Rebind<std::uint16_t, Tag>(), reinterpret_cast<const std::uint16_t*>(row) + at);
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Tag>(), halves)));
}

/// Whether this instruction set converts fp16 as IEEE 754 says. Highway's emulation does not.
inline constexpr bool converts_fp16 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

template <class Tag>
HWY_INLINE auto load_fp16(Tag d, const std::byte* row, std::size_t at) {
  const hn::Rebind<hwy::float16_t, Tag> halves;
  return hn::PromoteTo(d, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(row) + at));
}

HWY_INLINE void widen_row(RowFormat format, const std::byte* row, float* to) {
  if (format.dtype == Dtype::bf16) {
    each_vector(format.width, [&](auto d, std::size_t at)
                                  HWY_ATTR { hn::StoreU(load_bf16(d, row, at), d, to + at); });
  } else if (converts_fp16) {
    each_vector(format.width, [&](auto d, std::size_t at)
                                  HWY_ATTR { hn::StoreU(load_fp16(d, row, at), d, to + at); });
  } else {
    widen(Type::float16, row, to, format.width);
  }
}

/// Limits a vector to fp16's range, and keeps NaNs. Sets `has_clamped` if that changes it.
HWY_INLINE auto clamped_to_fp16(auto value, auto d, bool& has_clamped) {
  const auto is_too_large = hn::Gt(hn::Abs(value), hn::Set(d, largest_fp16));
  if (hn::AllFalse(d, is_too_large)) [[likely]]
    return value;
  has_clamped = true;
  return hn::IfThenElse(is_too_large, hn::CopySign(hn::Set(d, largest_fp16), value), value);
}

/// Adds the squares of `values` to `sums`, a block of `size` at a time. It then folds the sums in
/// half, and goes on with what is left. So the order of additions is the same for any vector width.
template <std::size_t size>
HWY_INLINE float sum_of_squares(std::array<float, size> sums, std::span<const float> values) {
  const hn::CappedTag<float, size> d;
  for (; values.size() >= size; values = values.subspan(size)) {
    for (std::size_t at = 0; at < size; at += hn::Lanes(d)) {
      const auto value = hn::LoadU(d, &values[at]);
      hn::StoreU(hn::LoadU(d, &sums[at]) + (value * value), d, &sums[at]);
    }
  }
  if constexpr (size == 1) {
    return sums[0];
  } else {
    std::array<float, size / 2> folded;
    const hn::CappedTag<float, size / 2> half;
    for (std::size_t at = 0; at < size / 2; at += hn::Lanes(half)) {
      const auto sum = hn::LoadU(half, &sums[at]) + hn::LoadU(half, &sums[at + (size / 2)]);
      hn::StoreU(sum, half, &folded[at]);
    }
    return sum_of_squares(folded, values);
  }
}

}  // namespace shardwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
