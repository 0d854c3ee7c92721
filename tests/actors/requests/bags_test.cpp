#include <numeric>
#include <random>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using Offsets = std::vector<std::uint64_t>;
using testing::FloatNear;
using testing::Pointwise;

struct RandomBags {
  RandomBags(std::mt19937_64& random, Key universe, std::size_t longest)
      : offsets(1 + (random() % 40)), pooling(random() % 2 == 0 ? Pooling::sum : Pooling::mean) {
    for (std::uint64_t& offset : offsets) {
      offset = keys.size();
      for (std::size_t left = random() % (longest + 1); left > 0; --left)
        keys.push_back(random() % universe);
    }
    weights.resize(random() % 2 == 0 ? 0 : keys.size());
    for (float& weight : weights) weight = static_cast<float>(random() % 9) / 4;
  }

  /// Calls `visit(bag, entry, factor)` for each key.
  void for_each(const auto& visit) const {
    for (std::size_t bag = 0; bag < offsets.size(); ++bag) {
      const std::size_t end = bag + 1 == offsets.size() ? keys.size() : offsets[bag + 1];
      const auto divisor = static_cast<float>(pooling == Pooling::sum ? 1 : end - offsets[bag]);
      for (std::size_t entry = offsets[bag]; entry < end; ++entry)
        visit(bag, entry, (weights.empty() ? 1 : weights[entry]) / divisor);
    }
  }

  Bags bags() const { return {keys, offsets, weights, pooling}; }

  Keys keys;
  Offsets offsets;
  Floats weights;
  Pooling pooling;
};

class Pooled : public testing::TestWithParam<std::tuple<Way, int>> {};

TEST_P(Pooled, CallsEqualPlainOnesOnTheSameRows) {
  constexpr std::size_t dim = 19;
  const auto [way, servers] = GetParam();
  Job job({.way = way, .servers = servers, .settings = {.chunk_bytes = 1024}});
  const Table pooled = job.table({"pooled", dim, Adagrad{.initial_accumulator = 1}, Normal{}});
  const Table plain = job.table({"plain", dim, Adagrad{.initial_accumulator = 1}});
  const Keys all = first_keys(500);
  plain.put(all, pull(pooled, all)).wait().value();

  std::mt19937_64 random(servers);
  for (int round = 0; round < 24; ++round) {
    const RandomBags sample(random, round % 2 == 0 ? 7 : all.size(), round % 3 == 0 ? 2 : 150);
    const Floats rows = pull(plain, sample.keys);
    Floats expected(sample.offsets.size() * dim);
    Floats gradients(expected.size());
    for (float& gradient : gradients) gradient = static_cast<float>(random() % 7) - 3;
    Floats spread(rows.size());
    sample.for_each([&](std::size_t bag, std::size_t entry, float factor) {
      for (std::size_t i = 0; i < dim; ++i) {
        expected[(bag * dim) + i] += factor * rows[(entry * dim) + i];
        spread[(entry * dim) + i] = factor * gradients[(bag * dim) + i];
      }
    });

    Floats vectors(expected.size(), 99);
    ASSERT_TRUE(succeeds(pooled.pull_bags(sample.bags(), vectors).wait()));
    ASSERT_THAT(vectors, Pointwise(FloatNear(1e-3F), expected)) << round;
    ASSERT_TRUE(succeeds(pooled.update_bags(sample.bags(), gradients).wait()));
    plain.update(sample.keys, spread).wait().value();
  }
  EXPECT_THAT(pull(pooled, all), Pointwise(FloatNear(1e-5F), pull(plain, all)));
}

INSTANTIATE_TEST_SUITE_P(, Pooled,
                         testing::Combine(testing::Values(Way::embedded, Way::tcp, Way::shm),
                                          testing::Values(1, 3)),
                         [](const auto& each) {
                           return name_of(std::get<0>(each.param)) +
                                  std::to_string(std::get<1>(each.param));
                         });

TEST(Bags, OneVectorForEachBagAndShardTravels) {
  Job job({.way = Way::tcp, .servers = 2});
  const Table table = job.table({.name = "t", .dim = 64, .init = Constant{1}});
  const Keys keys = first_keys(2000);
  Offsets offsets;
  for (std::size_t i = 0; i < keys.size(); i += 20) offsets.push_back(i);
  Floats vectors(offsets.size() * 64);
  const auto moved = [&] { return job.worker().statistics().brokers["tcp"].copied_bytes; };
  const std::uint64_t before = moved();
  table.pull_bags({keys, offsets}, vectors).wait().value();
  EXPECT_EQ(vectors, Floats(vectors.size(), 20));
  EXPECT_LE(moved() - before,
            (2 * vectors.size() * 4) + (keys.size() * 8) + (2 * offsets.size() * 4));

  table.pull_bags({keys, offsets}, vectors, {.wire = Wire::bf16}).wait().value();
  EXPECT_EQ(vectors, Floats(vectors.size(), 20));
  table.update_bags({keys, offsets}, vectors, {.wire = Wire::bf16}).wait().value();
  EXPECT_THAT(pull(table, keys), testing::Each(FloatNear(0.8F, 1e-6F)));
}

TEST(Bags, APeekCreatesNothingAndAnEmptyBagIsZeros) {
  Job job({.servers = 2});
  const Table table = job.table({.name = "t", .dim = 1, .init = Constant{1}});
  table.put(Keys{5}, Floats{8}).wait().value();
  Floats vectors(3, 99);
  const Keys keys{5, 6, 7, 8};
  const Offsets offsets{0, 0, 4};
  table.pull_bags({keys, offsets, {}, Pooling::mean}, vectors, {.create = false}).wait().value();
  EXPECT_EQ(vectors, (Floats{0, 2, 0}));
  EXPECT_EQ(table.count().value(), 1);
  EXPECT_TRUE(succeeds(table.pull_bags({}, {}).wait()));
}

TEST(Bags, BadOnesAreRefused) {
  Job job({});
  const Table table = job.table({.name = "t", .dim = 1});
  const Keys keys{1, 2, 3};
  Floats two(2);
  for (const Offsets& offsets : {Offsets{1, 2}, Offsets{0, 4}, Offsets{0, 2, 1}, Offsets{}})
    EXPECT_TRUE(
        fails(table.pull_bags({keys, offsets}, two).wait(), Code::invalid_argument, "offsets"));
  EXPECT_TRUE(fails(table.update_bags({keys, Offsets{0, 1}, two}, two).wait(),
                    Code::invalid_argument, "3 keys need as many weights"));
  EXPECT_TRUE(fails(table.update_bags({keys, Offsets{0}}, two).wait(), Code::invalid_argument,
                    "need 1 floats, not 2"));
  EXPECT_EQ(table.count().value(), 0);
}

TEST(JointCalls, ServeSeveralTablesAtOnce) {
  Job job({.way = Way::shm, .servers = 2});
  const Table a = job.table({"a", 1, Sgd{.lr = 1}, Constant{1}});
  const Table b = job.table({"b", 2, Sgd{.lr = 1}, Constant{2}});
  const Keys keys = first_keys(30'000);
  const Offsets offsets{0, 3};
  Floats rows(keys.size(), 3);
  Floats vectors{1, 2, 0, 0};
  Rpc dropped = job.worker().update({{a, keys, rows}, {b, Bags{keys, offsets}, vectors}});
  dropped = {};
  std::ranges::fill(rows, 99);
  job.worker().pull({{a, keys, rows}, {b, Bags{keys, offsets}, vectors}}).wait().value();
  EXPECT_EQ(rows, Floats(keys.size(), -2));
  EXPECT_EQ(vectors, (Floats{3, 0, 59'994, 59'994}));
  EXPECT_TRUE(succeeds(job.worker().pull({}).wait()));
}

TEST(JointCalls, NameTheTableThatFailed) {
  Job job({.workers = 2});
  const Table a = job.table({.name = "a", .dim = 1});
  const Table b = job.table({.name = "b", .dim = 2});
  const Keys keys{1};
  Floats one{1};
  Floats two{1, 1};
  EXPECT_TRUE(fails(job.worker().update({{a, keys, one}, {b, keys, one}}).wait(),
                    Code::invalid_argument, "table \"b\""));
  EXPECT_EQ(a.count().value(), 0);
  EXPECT_TRUE(fails(job.workers[1].pull({{a, keys, one}}).wait(), Code::invalid_argument,
                    "another worker's"));
  b.drop().value();
  EXPECT_TRUE(fails(job.worker().pull({{a, keys, one}, {b, keys, two}}).wait(), Code::not_found,
                    "table \"b\""));
}

}  // namespace
}  // namespace shardwire
