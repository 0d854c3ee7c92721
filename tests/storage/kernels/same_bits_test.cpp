// Every kernel gives the same bits on each instruction set that this processor has.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "storage/kernels/bag_kernels.hpp"
#include "storage/kernels/element_kernels.hpp"
#include "storage/kernels/init_kernels.hpp"
#include "storage/kernels/reduction.hpp"
#include "storage/table/mirror_rows.hpp"
#include "storage/table/row_table.hpp"

namespace shardwire {
namespace {

// Shorter than a vector, whole vectors, and whole vectors with every kind of remainder.
constexpr std::array<std::size_t, 12> widths_to_compare{1, 3, 4, 7, 8, 12, 16, 24, 31, 64, 77, 257};

/// `compute` gives a vector of numbers.
void expect_same_bits_everywhere(const auto& compute) {
  const auto bits_on = [&](std::int64_t target) {
    hwy::SetSupportedTargetsForTest(target);
    const auto numbers = compute();
    hwy::SetSupportedTargetsForTest(0);
    return XXH3_64bits(numbers.data(), std::span(numbers).size_bytes());
  };
  const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  const std::uint64_t expected = bits_on(targets.back());
  for (const std::int64_t target : targets) {
    EXPECT_EQ(bits_on(target), expected)
        << hwy::TargetName(target) << " differs from " << hwy::TargetName(targets.back());
  }
}

/// Finite, and of both signs, with some zeros and subnormal numbers.
std::vector<float> varied_floats(std::size_t count, std::uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) {
    const int exponent = random() % 8 == 0 ? -static_cast<int>(random() % 160) : 0;
    value = std::ldexp(std::normal_distribution<float>()(random), exponent);
  }
  return values;
}

/// Any bits at all. As floats of 2, 4 or 8 bytes, many are NaNs, infinities or zeros.
std::vector<std::uint64_t> awkward_words(std::size_t count, std::uint32_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::uint64_t> words(count);
  for (std::uint64_t& word : words) {
    const std::uint64_t bits = random();
    const std::uint64_t sign = bits & (std::uint64_t{1} << 63U);
    const std::array<std::uint64_t, 5> choices{bits, bits | 0x7ff0'0000'7f80'0000, sign,
                                               sign | 0x7ff0'0000'0000'0000,
                                               sign | 0x7f80'0000'0000'0000};
    word = choices.at(random() % choices.size());
  }
  return words;
}

std::vector<float> rows_and_states_after_training(const TableDefinition& definition) {
  RowTable table(definition, 1);
  const std::vector<Key> keys{1, 2, 3, 4, 5, 6, 7, 8};
  const std::size_t floats = keys.size() * definition.dim;
  table.apply({Write::Kind::put, std::span(keys).first(1), varied_floats(definition.dim, 0)})
      .value();
  table.apply({Write::Kind::add, keys, varied_floats(floats, 0)}).value();
  for (std::uint32_t step = 1; step <= 3; ++step)
    table.apply({Write::Kind::update, keys, varied_floats(floats, step), {0.1F, step}}).value();
  ScanPosition position = 0;
  const View<const float> all = table.scan(position, true).rows;
  return {all.data(), all.data() + all.size()};
}

TEST(SameBits, FromOptimizers) {
  for (const Optimizer& optimizer :
       std::vector<Optimizer>{Sgd{}, Sgd{.momentum = 0.9F, .weight_decay = 0.1F}, Adagrad{},
                              RowWiseAdagrad{}, Adam{}, AdamW{}, RowWiseAdam{}, Ftrl{.l1 = 0.1F}}) {
    for (const auto& [dtype, state_dtype] : {std::pair(Dtype::float32, Dtype::float32),
                                             {Dtype::bf16, Dtype::bf16},
                                             {Dtype::fp16, Dtype::float32}}) {
      for (const std::size_t dim : widths_to_compare) {
        const TableDefinition definition{.name = "t",
                                         .dim = dim,
                                         .optimizer = optimizer,
                                         .dtype = dtype,
                                         .state_dtype = state_dtype};
        SCOPED_TRACE(to_string(definition));
        expect_same_bits_everywhere([&] { return rows_and_states_after_training(definition); });
      }
    }
  }
}

TEST(SameBits, FromInitializers) {
  for (const Initializer& init : std::vector<Initializer>{Uniform{-0.3F, 0.7F}, Normal{0.1F, 3}}) {
    for (const std::size_t dim : widths_to_compare) {
      expect_same_bits_everywhere([&] {
        std::vector<float> row(dim);
        initialize_row(row, init, dim);
        return row;
      });
    }
  }
}

TEST(SameBits, FromPoolingAndItsReverse) {
  const std::vector<std::uint32_t> ends{3, 3, 9};
  const std::vector<std::uint32_t> rows_of_entries{0, 1, 2, 3, 1, 1, 4, 0, 2};
  const std::vector<float> weights = varied_floats(rows_of_entries.size(), 1);
  const Bagging bags{ends, rows_of_entries, weights};
  for (const std::size_t dim : widths_to_compare) {
    expect_same_bits_everywhere([&] {
      std::vector<float> rows_then_vectors = varied_floats(8 * dim, 2);
      float* vectors = &rows_then_vectors[5 * dim];
      pool_rows(bags, dim, rows_then_vectors.data(), vectors);
      spread_to_rows(bags, dim, vectors, rows_then_vectors.data());
      return rows_then_vectors;
    });
  }
}

/// Canonicalises NaNs. The processor chooses which of two NaNs a sum returns, and forcing a choice
/// in the kernels would slow sums by half.
template <class Float>
void make_nans_alike(std::vector<std::uint64_t>& words) {
  std::vector<Float> values(words.size() * sizeof(std::uint64_t) / sizeof(Float));
  std::memcpy(values.data(), words.data(), std::span(words).size_bytes());
  std::ranges::replace_if(
      values, [](Float value) { return std::isnan(value); },
      std::numeric_limits<Float>::quiet_NaN());
  std::memcpy(words.data(), values.data(), std::span(words).size_bytes());
}

TEST(SameBits, FromReductions) {
  for (const Type type : {Type::float32, Type::float64, Type::int32, Type::int64}) {
    for (const Op op : {Op::sum, Op::product, Op::min, Op::max, Op::average}) {
      SCOPED_TRACE(testing::Message()
                   << "type " << static_cast<int>(type) << ", op " << static_cast<int>(op));
      for (const std::size_t words : widths_to_compare) {
        expect_same_bits_everywhere([&] {
          std::vector<std::uint64_t> values = awkward_words(words, 1);
          const std::size_t count = words * sizeof(std::uint64_t) / size_of(type);
          combine(type, op, values.data(), awkward_words(words, 2).data(), values.data(), count);
          if (op == Op::average) divide(type, values.data(), count, 3);
          if (type == Type::float32) make_nans_alike<float>(values);
          if (type == Type::float64) make_nans_alike<double>(values);
          return values;
        });
      }
    }
  }
}

TEST(SameBits, FromConversions) {
  std::vector<float> floats = varied_floats(1001, 1);
  for (const std::uint64_t word : awkward_words(1000, 1))
    floats.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(word >> 32U)));
  const std::vector<std::uint64_t> halves = awkward_words(2000, 2);
  for (const Type half : {Type::bfloat16, Type::float16}) {
    expect_same_bits_everywhere([&] {
      std::vector<std::uint16_t> narrowed(floats.size());
      narrow(half, floats.data(), narrowed.data(), narrowed.size());
      return narrowed;
    });
    expect_same_bits_everywhere([&] {
      std::vector<float> widened((4 * halves.size()) - 1);
      widen(half, halves.data(), widened.data(), widened.size());
      return widened;
    });
  }
}

TEST(SameBits, AMirrorsRowsAndBags) {
  using enum MirrorDtype;
  std::vector<Key> keys(9);
  std::iota(keys.begin(), keys.end(), 0);
  const std::vector<std::uint64_t> offsets{0, 0, 1, 4};
  for (const MirrorDtype dtype : {float32, bf16, fp16, int8}) {
    for (const std::size_t width : widths_to_compare) {
      expect_same_bits_everywhere([&] {
        MirrorRows rows({width, dtype}, Partitioner(ByHash{}, 4));
        const std::vector<float> values = varied_floats(keys.size() * width, 1);
        rows.put(keys, {width}, std::as_bytes(std::span(values)));
        std::vector<float> read((keys.size() + offsets.size()) * width);
        rows.pull(keys, std::span(read).first(values.size()), {}).value();
        rows.pull_bags({keys, offsets, varied_floats(keys.size(), 2), Pooling::mean},
                       std::span(read).subspan(values.size()))
            .value();
        return read;
      });
    }
  }
}

}  // namespace
}  // namespace shardwire
