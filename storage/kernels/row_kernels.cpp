#include "storage/kernels/row_kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "storage/kernels/prefetch.hpp"
#include "storage/schema/overloaded.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "storage/kernels/row_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardwire::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// About as many cache misses as a core can have outstanding.
constexpr std::size_t lines_ahead = 32;

/// Calls `lanes(tag, offset)` over a row: with whole vectors, then with single floats.
HWY_INLINE void each_vector(std::size_t width, auto lanes) {
  const hn::ScalableTag<float> whole;
  std::size_t at = 0;
  for (; at + hn::Lanes(whole) <= width; at += hn::Lanes(whole)) lanes(whole, at);
  for (; at < width; ++at) lanes(hn::CappedTag<float, 1>(), at);
}

/// Calls `visit(index)` for each row, while prefetching the next rows and their state.
HWY_INLINE void each_row(ScatteredRows rows, ScatteredRows states, auto visit) {
  const std::size_t count = rows.at.size();
  const std::size_t lines = (rows.width + states.width + line_floats - 1) / line_floats;
  const std::size_t ahead = std::min(std::max<std::size_t>(lines_ahead / lines, 1), count);
  const std::size_t row_floats = std::min(rows.width, lines_ahead * line_floats);
  const std::size_t state_floats = std::min(states.width, lines_ahead * line_floats);
  // Without always_inline, the compiler removes the call as having no effect.
  const auto fetch = [&](std::size_t i) __attribute__((always_inline)) {
    prefetch_row(rows.at[i], row_floats);
    if (state_floats != 0) prefetch_row(states.at[i], state_floats);
  };
  for (std::size_t i = 0; i < ahead; ++i) fetch(i);
  for (std::size_t i = 0; i < count; ++i) {
    if (i + ahead < count) fetch(i + ahead);
    visit(i);
  }
}

/// Calls `lanes(tag, row, state, value)` for each SIMD vector of each row, at the same offset.
template <class Value>
HWY_INLINE void each_row_vector(ScatteredRows rows, ScatteredRows states, BatchRows<Value> values,
                                auto lanes) {
  each_row(rows, states, [&](std::size_t i) HWY_ATTR {
    float* row = rows.at[i];
    float* state = states.at.empty() ? row : states.at[i];
    Value* value = values.row(i, rows.width);
    each_vector(rows.width, [&](auto d, std::size_t at)
                                HWY_ATTR { lanes(d, row + at, state + at, value + at); });
  });
}

void gather(ScatteredRows rows, BatchRows<float> values) {
  each_row_vector(rows, {}, values, [](auto d, float* row, float*, float* value) HWY_ATTR {
    hn::StoreU(hn::LoadU(d, row), d, value);
  });
}

void assign(ScatteredRows rows, BatchRows<const float> values) {
  each_row_vector(rows, {}, values, [](auto d, float* row, float*, const float* value) HWY_ATTR {
    hn::StoreU(hn::LoadU(d, value), d, row);
  });
}

void add_scaled(ScatteredRows rows, BatchRows<const float> values, float scale) {
  each_row_vector(rows, {}, values, [=](auto d, float* row, float*, const float* value) HWY_ATTR {
    hn::StoreU(hn::LoadU(d, row) + (hn::Set(d, scale) * hn::LoadU(d, value)), d, row);
  });
}

void sgd(ScatteredRows rows, ScatteredRows states, BatchRows<const float> gradients, Sgd options) {
  each_row_vector(rows, states, gradients,
                  [=](auto d, float* row, float* state, const float* gradient) HWY_ATTR {
                    const auto w = hn::LoadU(d, row);
                    auto g = hn::LoadU(d, gradient) + (hn::Set(d, options.weight_decay) * w);
                    if (options.momentum != 0) {
                      g = g + (hn::Set(d, options.momentum) * hn::LoadU(d, state));
                      hn::StoreU(g, d, state);
                    }
                    hn::StoreU(w - (hn::Set(d, options.lr) * g), d, row);
                  });
}

void adagrad(ScatteredRows rows, ScatteredRows states, BatchRows<const float> gradients,
             Adagrad options) {
  each_row_vector(rows, states, gradients,
                  [=](auto d, float* row, float* state, const float* gradient) HWY_ATTR {
                    const auto g = hn::LoadU(d, gradient);
                    const auto s = hn::LoadU(d, state) + (g * g);
                    const auto move =
                        hn::Set(d, options.lr) * g / (hn::Sqrt(s) + hn::Set(d, options.eps));
                    hn::StoreU(s, d, state);
                    hn::StoreU(hn::LoadU(d, row) - move, d, row);
                  });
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

void row_wise_adagrad(ScatteredRows rows, ScatteredRows states, BatchRows<const float> gradients,
                      RowWiseAdagrad options) {
  each_row(rows, states, [&](std::size_t i) HWY_ATTR {
    const float* gradient = gradients.row(i, rows.width);
    const float squares = rows.width < 16 ? sum_of_squares<4>({}, {gradient, rows.width})
                                          : sum_of_squares<16>({}, {gradient, rows.width});
    *states.at[i] += squares / static_cast<float>(rows.width);
    const float scale = options.lr / (std::sqrt(*states.at[i]) + options.eps);
    float* row = rows.at[i];
    each_vector(rows.width, [&](auto d, std::size_t at) HWY_ATTR {
      const auto move = hn::Set(d, scale) * hn::LoadU(d, gradient + at);
      hn::StoreU(hn::LoadU(d, row + at) - move, d, row + at);
    });
  });
}

/// `options.lr` already includes the bias correction. A row's state is m, then v.
void adam(ScatteredRows rows, ScatteredRows states, BatchRows<const float> gradients,
          Adam options) {
  each_row_vector(rows, states, gradients,
                  [=](auto d, float* row, float* state, const float* gradient) HWY_ATTR {
                    const auto g = hn::LoadU(d, gradient);
                    auto m = hn::LoadU(d, state);
                    auto v = hn::LoadU(d, state + rows.width);
                    m = m + (hn::Set(d, 1 - options.beta1) * (g - m));
                    v = v + (hn::Set(d, 1 - options.beta2) * ((g * g) - v));
                    const auto move =
                        hn::Set(d, options.lr) * m / (hn::Sqrt(v) + hn::Set(d, options.eps));
                    hn::StoreU(m, d, state);
                    hn::StoreU(v, d, state + rows.width);
                    hn::StoreU(hn::LoadU(d, row) - move, d, row);
                  });
}

// Sums short blocks in float, and those sums in double.
double total_of_squares(std::span<const float> values) {
  constexpr std::size_t block_floats = 4096;
  double total = 0;
  for (std::size_t at = 0; at < values.size(); at += block_floats)
    total += sum_of_squares<32>({}, values.subspan(at, std::min(block_floats, values.size() - at)));
  return total;
}

// x - x is 0 for a finite number, and otherwise NaN, so any of its bits shows a bad value.
bool all_finite(std::span<const float> values) {
  const hn::ScalableTag<float> d;
  auto bits = hn::Zero(d);
  std::size_t at = 0;
  for (; at + hn::Lanes(d) <= values.size(); at += hn::Lanes(d)) {
    const auto value = hn::LoadU(d, &values[at]);
    bits = hn::Or(bits, hn::Sub(value, value));
  }
  return hn::AllTrue(d, hn::Eq(bits, hn::Zero(d))) &&
         std::ranges::all_of(values.subspan(at), [](float value) { return std::isfinite(value); });
}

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
namespace {

/// Exponentiation by squaring, since libm's pow rounds differently with and without FMA.
double integer_power(double base, std::uint64_t exponent) {
  double power = 1;
  for (; exponent != 0; exponent /= 2, base *= base) {
    if (exponent % 2 != 0) power *= base;
  }
  return power;
}

}  // namespace

HWY_EXPORT(gather);
HWY_EXPORT(assign);
HWY_EXPORT(add_scaled);
HWY_EXPORT(sgd);
HWY_EXPORT(adagrad);
HWY_EXPORT(row_wise_adagrad);
HWY_EXPORT(adam);
HWY_EXPORT(total_of_squares);
HWY_EXPORT(all_finite);
HWY_EXPORT(fill_uniform);
HWY_EXPORT(fill_normal);

std::size_t state_width(const Optimizer& optimizer, std::size_t dim) {
  return match(
      optimizer, [=](const Sgd& sgd) { return sgd.momentum != 0 ? dim : 0; },
      [=](const Adagrad&) { return dim; }, [](const RowWiseAdagrad&) { return std::size_t{1}; },
      [=](const Adam&) { return 2 * dim; },
      [](const CustomOptimizer& custom) { return custom.state_width; });
}

float initial_state(const Optimizer& optimizer) {
  return match(
      optimizer, [](const Sgd&) { return 0.0F; }, [](const Adam&) { return 0.0F; },
      [](const CustomOptimizer&) { return 0.0F; },
      [](const auto& any_adagrad) { return any_adagrad.initial_accumulator; });
}

void gather_rows(ScatteredRows rows, BatchRows<float> values) {
  HWY_DYNAMIC_DISPATCH(gather)(rows, values);
}

void assign_rows(ScatteredRows rows, BatchRows<const float> values) {
  HWY_DYNAMIC_DISPATCH(assign)(rows, values);
}

void add_to_rows(ScatteredRows rows, BatchRows<const float> values) {
  HWY_DYNAMIC_DISPATCH(add_scaled)(rows, values, 1);
}

void optimize_rows(ScatteredRows rows, ScatteredRows states, BatchRows<const float> gradients,
                   const Optimizer& optimizer, Step step, const UpdateRule& rule) {
  match(
      optimizer,
      [&](Sgd options) {
        options.lr = step.learning_rate;
        if (options.momentum == 0 && options.weight_decay == 0) {
          HWY_DYNAMIC_DISPATCH(add_scaled)(rows, gradients, -options.lr);
        } else {
          HWY_DYNAMIC_DISPATCH(sgd)(rows, states, gradients, options);
        }
      },
      [&](Adagrad options) {
        options.lr = step.learning_rate;
        HWY_DYNAMIC_DISPATCH(adagrad)(rows, states, gradients, options);
      },
      [&](RowWiseAdagrad options) {
        options.lr = step.learning_rate;
        HWY_DYNAMIC_DISPATCH(row_wise_adagrad)(rows, states, gradients, options);
      },
      [&](Adam options) {
        const double correction = std::sqrt(1 - integer_power(options.beta2, step.number)) /
                                  (1 - integer_power(options.beta1, step.number));
        options.lr = static_cast<float>(step.learning_rate * correction);
        HWY_DYNAMIC_DISPATCH(adam)(rows, states, gradients, options);
      },
      [&](const CustomOptimizer& custom) {
        for (std::size_t i = 0; i < rows.at.size(); ++i) {
          const std::span<float> state(states.width == 0 ? nullptr : states.at[i], states.width);
          rule({{rows.at[i], rows.width},
                state,
                {gradients.row(i, rows.width), rows.width},
                step.learning_rate,
                step.number,
                custom.parameters});
        }
      });
}

double sum_of_squares(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(total_of_squares)(values);
}

bool are_finite(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(all_finite)(values); }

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
