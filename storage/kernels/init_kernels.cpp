#include "storage/kernels/init_kernels.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "storage/schema/overloaded.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "storage/kernels/init_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardwire::HWY_NAMESPACE {
namespace {

// Random rows use only operations that IEEE 754 rounds exactly, since libm's log and sin differ
// between machines. The loops are plain, and the compiler turns them into vector code.

HWY_INLINE std::uint32_t scramble(std::uint32_t x) {
  x = (x ^ (x >> 16U)) * 0x7feb352dU;
  x = (x ^ (x >> 15U)) * 0x846ca68bU;
  return x ^ (x >> 16U);
}

/// The seed's `index`th random number, strictly between 0 and 1.
HWY_INLINE float random_unit(std::uint64_t seed, std::uint32_t index) {
  const std::uint32_t bits = scramble(scramble(static_cast<std::uint32_t>(seed) + index) ^
                                      static_cast<std::uint32_t>(seed >> 32U));
  return (static_cast<float>(static_cast<std::int32_t>(bits >> 9U)) + 0.5F) * 0x1p-23F;
}

/// ln x for x in (0, 1), as e ln 2 + 2 atanh((m - 1) / (m + 1)), where x = m 2^e and m is near 1.
HWY_INLINE float logarithm(float x) {
  const auto bits = std::bit_cast<std::int32_t>(x);
  const std::int32_t e = (bits - std::bit_cast<std::int32_t>(0.75F)) >> 23;
  const auto m = std::bit_cast<float>(bits - (e * (1 << 23)));
  const float t = (m - 1) / (m + 1);
  const float s = t * t;
  const float series = 1 + (s * ((1.0F / 3) + (s * ((1.0F / 5) + (s / 7)))));
  return (static_cast<float>(e) * std::numbers::ln2_v<float>)+(2 * t * series);
}

/// sin x for x in (-pi/2, pi/2), by its Taylor series.
HWY_INLINE float sine(float x) {
  const float s = x * x;
  float sum = 1;
  for (const float divisor : {110.0F, 72.0F, 42.0F, 20.0F, 6.0F})
    sum = 1 - (sum * s * (1 / divisor));
  return x * sum;
}

void fill_uniform(float* row, std::uint32_t width, Uniform range, std::uint64_t seed) {
  for (std::uint32_t i = 0; i < width; ++i) {
    row[i] = std::min(range.high, range.low + ((range.high - range.low) * random_unit(seed, i)));
  }
}

/// The Box-Muller transform.
void fill_normal(float* row, std::uint32_t width, Normal normal, std::uint64_t seed) {
  for (std::uint32_t i = 0; i < width; ++i) {
    const float radius = std::sqrt(-2 * logarithm(random_unit(seed, 2 * i)));
    const float angle = std::numbers::pi_v<float> * (random_unit(seed, (2 * i) + 1) - 0.5F);
    row[i] = normal.mean + (normal.std * radius * sine(angle));
  }
}

}  // namespace
}  // namespace shardwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwire {

HWY_EXPORT(fill_uniform);
HWY_EXPORT(fill_normal);

void initialize_row(std::span<float> row, const Initializer& init, std::uint64_t seed) {
  const auto width = static_cast<std::uint32_t>(row.size());
  match(
      init, [&](Zeros) { std::ranges::fill(row, 0.0F); },
      [&](Constant constant) { std::ranges::fill(row, constant.value); },
      [&](Uniform range) { HWY_DYNAMIC_DISPATCH(fill_uniform)(row.data(), width, range, seed); },
      [&](Normal normal) { HWY_DYNAMIC_DISPATCH(fill_normal)(row.data(), width, normal, seed); });
}

}  // namespace shardwire
#endif
