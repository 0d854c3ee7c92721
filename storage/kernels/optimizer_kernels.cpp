#include "storage/kernels/optimizer_kernels.hpp"

#include <cmath>
#include <limits>

#include "storage/schema/overloaded.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "storage/kernels/optimizer_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "storage/kernels/stochastic_rounding.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardwire::HWY_NAMESPACE {
namespace {

/// One row of an update, as floats.
struct FloatRow {
  float* w;  // Not valid on the two fused paths.
  float* state;
  const float* gradient;
};

/// All paths give the same bits. `general` widens a row into scratch space and rounds it from
/// there.
enum class Path : std::uint8_t { plain, fused_bf16, fused_fp16, general };

/// Sets the row to `lanes(tag, offset, w, g)`, a vector at a time, and notes bad values. Checking
/// the gradient here costs less than a pass of its own. A bad gradient sets bits in `nans`.
template <Path path>
HWY_INLINE void change_row(const RowChanges& changes, std::size_t i, FloatRow row, auto& nans,
                           BadValues& bad, auto lanes) {
  const std::size_t width = changes.rows.format.width;
  const auto changed = [&](auto d, std::size_t at, auto w) HWY_ATTR {
    const auto g = hn::LoadU(d, row.gradient + at);
    if constexpr (std::is_same_v<decltype(d), hn::ScalableTag<float>>) {
      nans = hn::Or(nans, hn::Sub(g, g));  // That is 0 for a finite number, and otherwise a NaN.
    } else {
      bad.not_finite |= !std::isfinite(row.gradient[at]);
    }
    return lanes(d, at, w, g);
  };
  if constexpr (path == Path::plain || path == Path::general) {
    each_vector(width, [&](auto d, std::size_t at) HWY_ATTR {
      hn::StoreU(changed(d, at, hn::LoadU(d, row.w + at)), d, row.w + at);
    });
  } else {
    std::byte* const stored = changes.rows.at[i];
    each_noisy_vector(width, {changes.rounding_seed, changes.keys[i]},
                      [&](auto d, std::size_t at, auto random_bits) HWY_ATTR {
                        if constexpr (path == Path::fused_bf16) {
                          store_bf16(changed(d, at, load_bf16(d, stored, at)), random_bits, d,
                                     stored, at);
                        } else {
                          const auto w = changed(d, at, load_fp16(d, stored, at));
                          store_fp16(round_to_fp16(w, random_bits, d, bad.clamped), d, stored, at);
                        }
                      });
  }
}

/// Calls `rule(row, change)` for each row, after adding `decay` times the row to its gradient. The
/// rule calls `change(lanes)` once, with `lanes` as for `change_row`.
template <Path path>
HWY_INLINE BadValues change_each(const RowChanges changes, float decay, auto rule) {
  const RowFormat format = changes.rows.format;
  const RowFormat state_format = changes.states.format;
  const std::size_t width = format.width;
  const bool widens_row = path == Path::general && format.is_narrow();
  const bool widens_state = path != Path::plain && state_format.is_narrow();
  const hn::ScalableTag<float> whole;
  auto nans = hn::Zero(whole);
  BadValues bad;
  each_row<path != Path::plain>(changes.rows, changes.states, [&](std::size_t i) HWY_ATTR {
    std::byte* const stored = changes.rows.at[i];
    std::byte* const stored_state = state_format.width == 0 ? nullptr : changes.states.at[i];
    FloatRow row{
        widens_row ? changes.scratch : reinterpret_cast<float*>(stored),
        widens_state ? changes.scratch + (2 * width) : reinterpret_cast<float*>(stored_state),
        changes.values.row(i, width)};
    if (widens_row) widen_row(format, stored, row.w);
    if (widens_state) widen_row(state_format, stored_state, row.state);
    if (path == Path::general && decay != 0) {
      float* const decayed = changes.scratch + width;
      each_vector(width, [&](auto d, std::size_t at) HWY_ATTR {
        const auto penalty = hn::Set(d, decay) * hn::LoadU(d, row.w + at);
        hn::StoreU(hn::LoadU(d, row.gradient + at) + penalty, d, decayed + at);
      });
      row.gradient = decayed;
    }
    rule(row, [&](auto lanes) HWY_ATTR { change_row<path>(changes, i, row, nans, bad, lanes); });
    if (widens_row)
      bad.clamped |= round_row(format, row.w, {changes.rounding_seed, changes.keys[i]}, stored);
    if (widens_state)
      round_row(state_format, row.state, {~changes.rounding_seed, changes.keys[i]}, stored_state);
  });
  bad.not_finite |= !hn::AllTrue(whole, hn::Eq(nans, hn::Zero(whole)));
  return bad;
}

HWY_INLINE BadValues change_rows(const RowChanges& changes, float decay, auto rule) {
  const Dtype dtype = changes.rows.format.dtype;
  if (decay == 0 && dtype == Dtype::float32 && !changes.states.format.is_narrow())
    return change_each<Path::plain>(changes, 0, rule);
  if constexpr (converts_fp16) {  // Other sets are not worth the time to compile these.
    if (decay == 0 && dtype == Dtype::bf16) return change_each<Path::fused_bf16>(changes, 0, rule);
    if (decay == 0 && dtype == Dtype::fp16) return change_each<Path::fused_fp16>(changes, 0, rule);
  }
  return change_each<Path::general>(changes, decay, rule);
}

HWY_INLINE float mean_square(const float* values, std::size_t width) {
  const float squares =
      width < 16 ? sum_of_squares<4>({}, {values, width}) : sum_of_squares<16>({}, {values, width});
  return squares / static_cast<float>(width);
}

[[gnu::flatten]] BadValues add_scaled(const RowChanges& changes, float scale, float decay) {
  return change_rows(changes, decay, [=](FloatRow /*row*/, auto change) HWY_ATTR {
    change([=](auto d, std::size_t /*at*/, auto w, auto g)
               HWY_ATTR { return w + (hn::Set(d, scale) * g); });
  });
}

[[gnu::flatten]] BadValues momentum(const RowChanges& changes, Sgd options) {
  return change_rows(changes, options.weight_decay, [=](FloatRow row, auto change) HWY_ATTR {
    change([=](auto d, std::size_t at, auto w, auto g) HWY_ATTR {
      const auto m = g + (hn::Set(d, options.momentum) * hn::LoadU(d, row.state + at));
      hn::StoreU(m, d, row.state + at);
      return w - (hn::Set(d, options.lr) * m);
    });
  });
}

[[gnu::flatten]] BadValues adagrad(const RowChanges& changes, Adagrad options) {
  return change_rows(changes, options.weight_decay, [=](FloatRow row, auto change) HWY_ATTR {
    change([=](auto d, std::size_t at, auto w, auto g) HWY_ATTR {
      const auto s = hn::LoadU(d, row.state + at) + (g * g);
      const auto move = hn::Set(d, options.lr) * g / (hn::Sqrt(s) + hn::Set(d, options.eps));
      hn::StoreU(s, d, row.state + at);
      return w - move;
    });
  });
}

[[gnu::flatten]] BadValues row_wise_adagrad(const RowChanges& changes, RowWiseAdagrad options) {
  const std::size_t width = changes.rows.format.width;
  return change_rows(changes, options.weight_decay, [=](FloatRow row, auto change) HWY_ATTR {
    *row.state += mean_square(row.gradient, width);
    const float scale = options.lr / (std::sqrt(*row.state) + options.eps);
    change([=](auto d, std::size_t /*at*/, auto w, auto g)
               HWY_ATTR { return w - (hn::Set(d, scale) * g); });
  });
}

/// `options.lr` already includes the bias correction. Each row is first multiplied by `shrink`.
[[gnu::flatten]] BadValues adam(const RowChanges& changes, Adam options, float shrink) {
  const std::size_t width = changes.rows.format.width;
  return change_rows(changes, options.weight_decay, [=](FloatRow row, auto change) HWY_ATTR {
    change([=](auto d, std::size_t at, auto w, auto g) HWY_ATTR {
      auto m = hn::LoadU(d, row.state + at);
      auto v = hn::LoadU(d, row.state + width + at);
      m = m + (hn::Set(d, 1 - options.beta1) * (g - m));
      v = v + (hn::Set(d, 1 - options.beta2) * ((g * g) - v));
      const auto move = hn::Set(d, options.lr) * m / (hn::Sqrt(v) + hn::Set(d, options.eps));
      hn::StoreU(m, d, row.state + at);
      hn::StoreU(v, d, row.state + width + at);
      return (hn::Set(d, shrink) * w) - move;
    });
  });
}

/// The arguments are as for `adam`.
[[gnu::flatten]] BadValues row_wise_adam(const RowChanges& changes, Adam options, float shrink) {
  const std::size_t width = changes.rows.format.width;
  return change_rows(changes, 0, [=](FloatRow row, auto change) HWY_ATTR {
    float& v = row.state[width];
    v += (1 - options.beta2) * (mean_square(row.gradient, width) - v);
    const float scale = options.lr / (std::sqrt(v) + options.eps);
    change([=](auto d, std::size_t at, auto w, auto g) HWY_ATTR {
      auto m = hn::LoadU(d, row.state + at);
      m = m + (hn::Set(d, 1 - options.beta1) * (g - m));
      hn::StoreU(m, d, row.state + at);
      return (hn::Set(d, shrink) * w) - (hn::Set(d, scale) * m);
    });
  });
}

[[gnu::flatten]] BadValues ftrl(const RowChanges& changes, Ftrl options) {
  const std::size_t width = changes.rows.format.width;
  return change_rows(changes, options.weight_decay, [=](FloatRow row, auto change) HWY_ATTR {
    change([=](auto d, std::size_t at, auto w, auto g) HWY_ATTR {
      const auto per_lr = hn::Set(d, 1 / options.lr);
      const auto old_n = hn::LoadU(d, row.state + width + at);
      const auto n = old_n + (g * g);
      const auto root = hn::Sqrt(n);
      // This is sqrt(n) - sqrt(old_n), which would lose its digits once n is large.
      const auto rise =
          g * g / (root + hn::Sqrt(old_n) + hn::Set(d, std::numeric_limits<float>::min()));
      const auto z = hn::LoadU(d, row.state + at) + (g - (rise * per_lr * w));
      const auto l1 = hn::Set(d, options.l1);
      const auto solution = (hn::CopySign(l1, z) - z) /
                            (((hn::Set(d, options.beta) + root) * per_lr) + hn::Set(d, options.l2));
      hn::StoreU(z, d, row.state + at);
      hn::StoreU(n, d, row.state + width + at);
      return hn::IfThenZeroElse(hn::Le(hn::Abs(z), l1), solution);
    });
  });
}

BadValues custom(const RowChanges& changes, const CustomOptimizer& options, Step step,
                 const UpdateRule& rule) {
  const std::size_t width = changes.rows.format.width;
  return change_each<Path::general>(
      changes, options.weight_decay, [&](FloatRow row, auto change) HWY_ATTR {
        change([](auto /*d*/, std::size_t /*at*/, auto w, auto /*g*/) HWY_ATTR { return w; });
        rule({{row.w, width},
              {row.state, options.state_width},
              {row.gradient, width},
              step.learning_rate,
              step.number,
              options.parameters});
      });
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

/// Moves the bias correction into `lr`. AdamW also corrects v before it adds `eps`.
Adam with_bias_correction(const auto& options, Step step, bool is_decoupled) {
  const double root = std::sqrt(1 - integer_power(options.beta2, step.number));
  const double correction = root / (1 - integer_power(options.beta1, step.number));
  return {static_cast<float>(step.learning_rate * correction), options.beta1, options.beta2,
          is_decoupled ? static_cast<float>(options.eps * root) : options.eps,
          is_decoupled ? 0 : options.weight_decay};
}

}  // namespace

HWY_EXPORT(add_scaled);
HWY_EXPORT(momentum);
HWY_EXPORT(adagrad);
HWY_EXPORT(row_wise_adagrad);
HWY_EXPORT(adam);
HWY_EXPORT(row_wise_adam);
HWY_EXPORT(ftrl);
HWY_EXPORT(custom);

BadValues add_to_rows(const RowChanges& changes) {
  return HWY_DYNAMIC_DISPATCH(add_scaled)(changes, 1, 0);
}

BadValues optimize_rows(const RowChanges& changes, const Optimizer& optimizer, Step step,
                        const UpdateRule& rule) {
  const float lr = step.learning_rate;
  const auto at_rate = [lr](auto options) {
    options.lr = lr;
    return options;
  };
  return match(
      optimizer,
      [&](const Sgd& options) {
        return options.momentum == 0
                   ? HWY_DYNAMIC_DISPATCH(add_scaled)(changes, -lr, options.weight_decay)
                   : HWY_DYNAMIC_DISPATCH(momentum)(changes, at_rate(options));
      },
      [&](const Adagrad& options) {
        return HWY_DYNAMIC_DISPATCH(adagrad)(changes, at_rate(options));
      },
      [&](const RowWiseAdagrad& options) {
        return HWY_DYNAMIC_DISPATCH(row_wise_adagrad)(changes, at_rate(options));
      },
      [&](const Adam& options) {
        return HWY_DYNAMIC_DISPATCH(adam)(changes, with_bias_correction(options, step, false), 1);
      },
      [&](const AdamW& options) {
        return HWY_DYNAMIC_DISPATCH(adam)(changes, with_bias_correction(options, step, true),
                                          1 - (lr * options.weight_decay));
      },
      [&](const RowWiseAdam& options) {
        return HWY_DYNAMIC_DISPATCH(row_wise_adam)(
            changes, with_bias_correction(options, step, true), 1 - (lr * options.weight_decay));
      },
      [&](const Ftrl& options) {
        return std::isnormal(lr) ? HWY_DYNAMIC_DISPATCH(ftrl)(changes, at_rate(options))
                                 : BadValues();
      },
      [&](const CustomOptimizer& options) {
        return HWY_DYNAMIC_DISPATCH(custom)(changes, options, step, rule);
      });
}

}  // namespace shardwire
#endif
