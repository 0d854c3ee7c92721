#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "storage/kernels/row_kernels.hpp"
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
    const std::vector<double> g(gradient.begin(), gradient.end());
    const double mean_square =
        std::inner_product(g.begin(), g.end(), g.begin(), 0.0) / static_cast<double>(g.size());
    for (std::size_t i = 0; i < w.size(); ++i) {
      const auto adagrad = [&](const auto& options, double square) {
        v[i] += square;
        return g[i] / (std::sqrt(options.initial_accumulator + v[i]) + options.eps);
      };
      w[i] -=
          lr * match(
                   optimizer, [](const CustomOptimizer&) { return std::nan(""); },
                   [&](Sgd options) {
                     return m[i] = (options.momentum * m[i]) + g[i] + (options.weight_decay * w[i]);
                   },
                   [&](Adagrad options) { return adagrad(options, g[i] * g[i]); },
                   [&](RowWiseAdagrad options) { return adagrad(options, mean_square); },
                   [&](Adam options) {
                     m[i] = (options.beta1 * m[i]) + ((1.0 - options.beta1) * g[i]);
                     v[i] = (options.beta2 * v[i]) + ((1.0 - options.beta2) * g[i] * g[i]);
                     return std::sqrt(1 - std::pow(options.beta2, t)) /
                            (1 - std::pow(options.beta1, t)) * m[i] /
                            (std::sqrt(v[i]) + options.eps);
                   });
    }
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
           Adam{.beta1 = 0.5F, .beta2 = 0.8F, .eps = 0.1F}}) {
    for (const std::size_t dim : {1, 7, 16, 37}) expect_match(optimizer, dim);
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
