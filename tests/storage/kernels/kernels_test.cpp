#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "storage/kernels/init_kernels.hpp"
#include "storage/schema/overloaded.hpp"
#include "storage/table/row_table.hpp"

namespace shardwire {
namespace {

/// One row under an optimizer, in float64, straight from the formulas in the public header.
struct ReferenceRow {
  std::vector<double> w;
  std::vector<double> m = std::vector<double>(w.size());
  std::vector<double> v = m;

  void step(const Optimizer& optimizer, std::span<const float> gradient, double lr, double t) {
    std::vector<double> g(gradient.begin(), gradient.end());
    const double decay = match(optimizer, [](const auto& any) { return any.weight_decay; });
    const bool is_decoupled =
        std::holds_alternative<AdamW>(optimizer) || std::holds_alternative<RowWiseAdam>(optimizer);
    for (std::size_t i = 0; i < w.size(); ++i)
      is_decoupled ? w[i] *= 1 - (lr * decay) : g[i] += decay * w[i];
    const double mean_square =
        std::inner_product(g.begin(), g.end(), g.begin(), 0.0) / static_cast<double>(g.size());
    for (std::size_t i = 0; i < w.size(); ++i) {
      const auto adagrad = [&](const auto& options, double square) {
        v[i] += square;
        return w[i] - (lr * g[i] / (std::sqrt(options.initial_accumulator + v[i]) + options.eps));
      };
      const auto adam = [&](const auto& options, double square) {
        m[i] = (options.beta1 * m[i]) + ((1.0 - options.beta1) * g[i]);
        v[i] = (options.beta2 * v[i]) + ((1.0 - options.beta2) * square);
        const double root = std::sqrt(1 - std::pow(options.beta2, t));
        const double below = is_decoupled ? (std::sqrt(v[i]) / root) + options.eps
                                          : (std::sqrt(v[i]) + options.eps) / root;
        return w[i] - (lr * m[i] / (1 - std::pow(options.beta1, t)) / below);
      };
      w[i] = match(
          optimizer, [](const CustomOptimizer&) { return std::nan(""); },
          [&](Sgd options) { return w[i] - (lr * (m[i] = (options.momentum * m[i]) + g[i])); },
          [&](Adagrad options) { return adagrad(options, g[i] * g[i]); },
          [&](RowWiseAdagrad options) { return adagrad(options, mean_square); },
          [&](Adam options) { return adam(options, g[i] * g[i]); },
          [&](AdamW options) { return adam(options, g[i] * g[i]); },
          [&](RowWiseAdam options) { return adam(options, mean_square); },
          [&](Ftrl options) { return ftrl(options, i, g[i], lr); });
    }
  }

  /// Algorithm 1 of McMahan et al., with z in `m` and n in `v`.
  double ftrl(Ftrl options, std::size_t i, double g, double alpha) {
    const double sigma = (std::sqrt(v[i] + (g * g)) - std::sqrt(v[i])) / alpha;
    m[i] += g - (sigma * w[i]);
    v[i] += g * g;
    if (std::abs(m[i]) <= options.l1) return 0;
    return -(m[i] - std::copysign(options.l1, m[i])) /
           (((options.beta + std::sqrt(v[i])) / alpha) + options.l2);
  }
};

void expect_match(const Optimizer& optimizer, std::size_t dim) {
  RowTable table({.name = "t", .dim = dim, .optimizer = optimizer, .init = Constant{0.5F}}, 4);
  SCOPED_TRACE(to_string(table.definition()));
  std::vector<Key> keys(40);  // More than the kernels prefetch.
  std::iota(keys.begin(), keys.end(), 0);
  std::vector<ReferenceRow> reference(keys.size(), {std::vector<double>(dim, 0.5)});
  std::vector<float> gradients(keys.size() * dim);
  std::vector<float> rows(gradients.size());
  std::mt19937 random(dim);
  for (std::uint64_t t = 1; t <= 20; ++t) {
    const float lr = 0.1F / static_cast<float>(t);
    std::ranges::generate(gradients,
                          [&] { return std::uniform_real_distribution(-1.0F, 1.0F)(random); });
    table.apply({Write::Kind::update, keys, gradients, {lr, t}}, {rows}).value();
    for (const Key key : keys) {
      reference[key].step(optimizer, std::span(gradients).subspan(key * dim, dim), lr,
                          static_cast<double>(t));
    }
  }
  for (std::size_t i = 0; i < rows.size(); ++i)
    ASSERT_NEAR(rows[i], reference[i / dim].w[i % dim], 2e-6);
}

std::vector<float> new_row(const Initializer& init, std::size_t dim, std::uint64_t seed) {
  std::vector<float> row(dim);
  initialize_row(row, init, seed);
  return row;
}

class OnEachInstructionSet : public testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(Kernels, OnEachInstructionSet,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& test) { return hwy::TargetName(test.param); });

TEST_P(OnEachInstructionSet, OptimizersMatchFloat64) {
  for (const Optimizer& optimizer : std::vector<Optimizer>{
           Sgd{}, Sgd{.weight_decay = 0.1F}, Sgd{.momentum = 0.9F, .weight_decay = 0.1F}, Adagrad{},
           Adagrad{.eps = 0.1F, .initial_accumulator = 0.5F}, RowWiseAdagrad{},
           RowWiseAdagrad{.eps = 0.1F, .initial_accumulator = 0.5F}, Adam{},
           Adam{.beta1 = 0.5F, .beta2 = 0.8F, .eps = 0.1F},
           Adagrad{.eps = 0.01F, .weight_decay = 0.1F},
           RowWiseAdagrad{.eps = 0.01F, .weight_decay = 0.1F},
           Adam{.eps = 0.01F, .weight_decay = 0.1F}, AdamW{},
           AdamW{.beta1 = 0.5F, .eps = 0.1F, .weight_decay = 0.3F}, RowWiseAdam{},
           RowWiseAdam{.beta2 = 0.8F, .eps = 0.1F, .weight_decay = 0.3F}, Ftrl{},
           Ftrl{.beta = 0.5F, .l1 = 2, .l2 = 3, .weight_decay = 0.1F}}) {
    for (const std::size_t dim : {1, 7, 16, 37}) expect_match(optimizer, dim);
  }
}

/// The rows of a table whose values all start as `start`, after `count` steps of `change` each.
std::vector<float> after_small_steps(Dtype dtype, Write::Kind kind, float start, float change,
                                     std::uint64_t count) {
  RowTable table({.name = "t", .dim = 19, .init = Constant{start}, .dtype = dtype}, 1);
  std::vector<Key> keys(100);
  std::iota(keys.begin(), keys.end(), 0);
  const std::vector<float> values(keys.size() * 19, kind == Write::Kind::add ? change : -change);
  std::vector<float> rows(values.size());
  for (std::uint64_t step = 1; step <= count; ++step)
    table.apply({kind, keys, values, {1, step}}, {rows}).value();
  return rows;
}

TEST_P(OnEachInstructionSet, UpdatesOfAHundredthOfAStepAddUpWithoutBias) {
  struct Case {
    Dtype dtype;
    Write::Kind kind;
    float start;
    float step;  // Between neighbouring values, all the way.
  };
  for (const auto [dtype, kind, start, step] :
       {Case{Dtype::bf16, Write::Kind::update, 1, 0x1p-7F},
        Case{Dtype::bf16, Write::Kind::add, -1.5F, 0x1p-7F},
        Case{Dtype::fp16, Write::Kind::update, 1, 0x1p-10F},
        Case{Dtype::fp16, Write::Kind::add, -0x1p-23F, 0x1p-24F}}) {
    double sum = 0;
    double squares = 0;
    const std::vector<float> rows = after_small_steps(dtype, kind, start, step / 100, 400);
    for (const float value : rows) {
      const double error = ((value - start) / step) - 4;
      sum += error / static_cast<double>(rows.size());
      squares += error * error / static_cast<double>(rows.size());
    }
    // Each value takes a binomial number of steps. The mean of 1,900 has a deviation of 0.046.
    EXPECT_NEAR(sum, 0, 0.15) << "from " << start;
    EXPECT_NEAR(squares, 3.96, 0.5) << "from " << start;
  }
}

TEST_P(OnEachInstructionSet, BadValuesAreReportedAtAnyPositionAndANanStaysOne) {
  const auto widest_nan = std::bit_cast<float>(0x7fff'ffffU);  // As CUDA makes them.
  for (const Dtype dtype : {Dtype::float32, Dtype::bf16, Dtype::fp16}) {
    RowTable table({.name = "t", .dim = 19, .dtype = dtype}, 1);
    for (Key key = 0; key < 19; ++key) {
      std::vector<float> row(19);
      row[key] = -1e6F;
      table.apply({Write::Kind::update, {&key, 1}, row, {1}}, {row}).value();
      EXPECT_FALSE(table.had_non_finite_values());
      EXPECT_EQ(table.take_clamped(), dtype == Dtype::fp16);
      EXPECT_NEAR(row[key], dtype == Dtype::fp16 ? 65504 : 1e6, dtype == Dtype::bf16 ? 4096 : 0);
      row[key] = widest_nan;
      table.apply({Write::Kind::update, {&key, 1}, row, {1}}, {row}).value();
      EXPECT_TRUE(table.had_non_finite_values());
      EXPECT_TRUE(std::isnan(row[key]));
    }
  }
}

TEST_P(OnEachInstructionSet, NewRowsHaveTheSameBits) {
  const auto digest = [](const Initializer& init) {
    const std::vector<float> row = new_row(init, 1003, 42);
    return XXH3_64bits(row.data(), row.size() * sizeof(float));
  };
  // Users' results depend on these values, so they may never change.
  EXPECT_EQ(digest(Uniform{-1, 3}), 3596974481981530407U);
  EXPECT_EQ(digest(Normal{1, 2}), 16004934226622621149U);
}

// Kolmogorov and Smirnov's test, at a level of 0.001.
void expect_distribution(const Initializer& init, const auto& cdf) {
  std::vector<float> values;
  for (Key key = 0; key < 4000; ++key)
    std::ranges::copy(new_row(init, 25, hash_key(key)), std::back_inserter(values));
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    ASSERT_NEAR(cdf(values[i]), static_cast<double>(i) / count, 1.95 / std::sqrt(count));
  }
}

TEST(Initializers, FollowTheirDistributions) {
  expect_distribution(Uniform{-1, 3}, [](double x) { return (x + 1) / 4; });
  expect_distribution(Normal{1, 2}, [](double x) { return std::erfc((1 - x) / std::sqrt(8)) / 2; });
}

}  // namespace
}  // namespace shardwire
