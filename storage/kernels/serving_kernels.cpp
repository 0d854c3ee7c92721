#include "storage/kernels/serving_kernels.hpp"

#include <cmath>
#include <cstring>
#include <limits>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "storage/kernels/serving_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "storage/kernels/row_vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardwire::HWY_NAMESPACE {
namespace {

constexpr float largest_int8 = 127;

HWY_INLINE Int8Scale scale_of(const std::byte* row) {
  Int8Scale scale{};
  std::memcpy(&scale, row, sizeof scale);
  return scale;
}

/// For int8, gives the bytes without their scale.
template <MirrorDtype dtype, class Tag>
HWY_INLINE auto load_served(Tag d, const std::byte* row, std::size_t at) {
  if constexpr (dtype == MirrorDtype::float32) {
    return hn::LoadU(d, reinterpret_cast<const float*>(row) + at);
  } else if constexpr (dtype == MirrorDtype::bf16) {
    return load_bf16(d, row, at);
  } else if constexpr (dtype == MirrorDtype::int8) {
    const auto* bytes = reinterpret_cast<const std::int8_t*>(row + sizeof(Int8Scale));
    const auto loaded = hn::LoadU(hn::Rebind<std::int8_t, Tag>(), bytes + at);
    return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<Tag>(), loaded));
  } else if constexpr (converts_fp16) {
    return load_fp16(d, row, at);
  } else {
    std::array<float, HWY_MAX_BYTES / sizeof(float)> values;
    widen(Type::float16, row + (at * sizeof(Float16)), values.data(), hn::Lanes(d));
    return hn::LoadU(d, values.data());
  }
}

/// Lets `each_row` prefetch about the right number of bytes.
HWY_INLINE ScatteredRows as_floats(ServedRows rows) {
  return {rows.at, {(rows.format.bytes() + 3) / sizeof(float)}};
}

void widen_int8(ServedRows rows, float* values) {
  const std::size_t width = rows.format.width;
  each_row(as_floats(rows), {}, [=](std::size_t i) HWY_ATTR {
    const std::byte* const row = rows.at[i];
    const Int8Scale scale = scale_of(row);
    each_vector(width, [&](auto d, std::size_t at) HWY_ATTR {
      const auto offset = hn::Set(d, scale.step) * load_served<MirrorDtype::int8>(d, row, at);
      hn::StoreU(hn::Set(d, scale.middle) + offset, d, values + (i * width) + at);
    });
  });
}

// The ends are halved first, because their difference may be too large for a float.
HWY_INLINE Int8Scale scale_for(std::span<const float> values) {
  const hn::ScalableTag<float> d;
  auto lows = hn::Set(d, values[0]);
  auto highs = lows;
  auto checks = hn::Zero(d);  // Stays 0 unless a value is NaN or infinite.
  const auto take = [&](auto value) HWY_ATTR {
    lows = hn::Min(lows, value);
    highs = hn::Max(highs, value);
    checks = checks + (value * hn::Zero(d));
  };
  std::size_t at = 0;
  for (; at + hn::Lanes(d) <= values.size(); at += hn::Lanes(d)) take(hn::LoadU(d, &values[at]));
  for (; at < values.size(); ++at) take(hn::Set(d, values[at]));
  if (!hn::AllTrue(d, hn::Eq(checks, hn::Zero(d))))
    return {std::numeric_limits<float>::quiet_NaN(), 0};
  const float low = hn::GetLane(hn::MinOfLanes(d, lows));
  const float high = hn::GetLane(hn::MaxOfLanes(d, highs));
  if (low == high) return {low, 0};
  // The step is a little short, so that no rounding can take an end to infinity.
  return {(low / 2) + (high / 2), ((high / 2) - (low / 2)) / (largest_int8 + 0.125F)};
}

void narrow_int8(ServedRows rows, const float* values) {
  const std::size_t width = rows.format.width;
  each_row(as_floats(rows), {}, [=](std::size_t i) HWY_ATTR {
    const float* const from = values + (i * width);
    const Int8Scale scale = scale_for({from, width});
    std::memcpy(rows.at[i], &scale, sizeof scale);
    auto* const bytes = reinterpret_cast<std::int8_t*>(rows.at[i] + sizeof scale);
    if (scale.step == 0) return void(std::memset(bytes, 0, width));
    each_vector(width, [&](auto d, std::size_t at) HWY_ATTR {
      const auto steps =
          (hn::LoadU(d, from + at) - hn::Set(d, scale.middle)) / hn::Set(d, scale.step);
      const auto limit = hn::Set(d, largest_int8);
      const hn::Rebind<std::int8_t, decltype(d)> narrowed;
      hn::StoreU(hn::DemoteTo(narrowed, hn::NearestInt(hn::Clamp(steps, hn::Neg(limit), limit))),
                 narrowed, bytes + at);
    });
  });
}

/// Pools some columns of the entries from `first` to `end`, for as many vectors as `each_block`
/// gives. The pass over the first columns prefetches whole rows.
template <MirrorDtype dtype>
HWY_INLINE void pool_columns(const Bagging& bags, ServedRows rows, std::size_t first,
                             std::size_t end, auto d, auto count, std::size_t at, float* vector) {
  constexpr std::size_t entries_ahead = 32;
  const std::size_t fetched_bytes = std::min(rows.format.bytes(), 4 * cache_line_bytes);
  const float* const weights = bags.weights.empty() ? nullptr : bags.weights.data();
  auto a = hn::Zero(d), b = a, c = a, e = a;  // NOLINT(readability-isolate-declaration)
  float middles = 0;
  for (std::size_t entry = first; entry < end; ++entry) {
    if (at == 0 && entry + entries_ahead < rows.at.size())
      prefetch_row(rows.at[entry + entries_ahead], fetched_bytes);
    const std::byte* const row = rows.at[entry];
    float weight = weights == nullptr ? 1 : weights[entry];
    if constexpr (dtype == MirrorDtype::int8) {
      middles += weight * scale_of(row).middle;
      weight *= scale_of(row).step;
    }
    each_of(d, count, a, b, c, e, [&](auto& sum, std::size_t offset) HWY_ATTR {
      sum = sum + (hn::Set(d, weight) * load_served<dtype>(d, row, at + offset));
    });
  }
  const auto factor = hn::Set(d, bags.factor_for(end - first));
  each_of(d, count, a, b, c, e, [&](auto& sum, std::size_t offset) HWY_ATTR {
    hn::StoreU(factor * (sum + hn::Set(d, middles)), d, vector + at + offset);
  });
}

template <MirrorDtype dtype>
[[gnu::flatten]] void pool_as(const Bagging& bags, ServedRows rows, float* vectors) {
  std::size_t first = 0;
  for (const std::size_t end : bags.ends) {
    each_block(rows.format.width, [&](auto d, auto count, std::size_t at) HWY_ATTR {
      pool_columns<dtype>(bags, rows, first, end, d, count, at, vectors);
    });
    vectors += rows.format.width;
    first = end;
  }
}

void pool_any(const Bagging& bags, ServedRows rows, float* vectors) {
  using enum MirrorDtype;
  constexpr std::array kernels{pool_as<float32>, pool_as<bf16>, pool_as<fp16>, pool_as<int8>};
  kernels[static_cast<std::size_t>(rows.format.dtype)](bags, rows, vectors);
}

}  // namespace
}  // namespace shardwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwire {

HWY_EXPORT(widen_int8);
HWY_EXPORT(narrow_int8);
HWY_EXPORT(pool_any);

void widen_served(ServedRows rows, float* values) {
  if (rows.format.is_int8()) return HWY_DYNAMIC_DISPATCH(widen_int8)(rows, values);
  gather_rows({rows.at, rows.format.plain()}, {values});
}

bool narrow_served(ServedRows rows, const float* values) {
  if (!rows.format.is_int8()) return assign_rows({rows.at, rows.format.plain()}, {values});
  HWY_DYNAMIC_DISPATCH(narrow_int8)(rows, values);
  return false;
}

void pool_served(const Bagging& bags, ServedRows rows, float* vectors) {
  HWY_DYNAMIC_DISPATCH(pool_any)(bags, rows, vectors);
}

}  // namespace shardwire
#endif
