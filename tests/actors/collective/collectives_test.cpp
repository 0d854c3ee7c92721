// Tests every collective algorithm, using group sizes and element counts that select each one.
#include <shardwire/testing/gtest.hpp>

#include <fmt/core.h>

#include <cmath>
#include <numeric>
#include <random>

#include "tests/actors/job.hpp"
#include "tests/actors/on_all.hpp"

namespace shardwire {
namespace {

using Ints = std::vector<std::int32_t>;

Ints ramp(std::size_t count, int first, int step) {
  Ints values(count);
  for (std::int32_t& value : values) value = std::exchange(first, first + step);
  return values;
}

/// The parameter is (workers, elements). Worker r starts with r + i at index i.
struct Collectives : testing::TestWithParam<std::pair<int, std::size_t>> {
  Status run(const std::function<Rpc(const Group&, int)>& start) {
    values.clear();
    for (int rank = 0; rank < size; ++rank) values.push_back(ramp(count, rank, 1));
    return on_all(job, size, start);
  }

  Ints block_in(const Ints& whole, int group_rank) {
    const auto [first, length] = job.worker(0).world().block(count, group_rank);
    return {whole.begin() + first, whole.begin() + first + length};
  }

  int size = GetParam().first;
  std::size_t count = GetParam().second;
  TestJob job{{.servers = 0, .workers = size}};
  std::vector<Ints> values;
  Ints sums = ramp(count, size*(size - 1) / 2, size);
};

INSTANTIATE_TEST_SUITE_P(Sizes, Collectives,
                         testing::ValuesIn(std::vector<std::pair<int, std::size_t>>{
                             {1, 5},
                             {2, 0},
                             {2, 1},
                             {2, 700'001},
                             {3, 2},
                             {3, 300'001},
                             {7, 10'000},
                             {9, 100},
                             {11, 30'001},
                             {many_workers, 33},
                             {many_workers, 5000}}),
                         [](const auto& test) {
                           return fmt::format("{}_workers_{}", test.param.first, test.param.second);
                         });

TEST_P(Collectives, ReduceAndMoveEveryElement) {
  EXPECT_TRUE(succeeds(run([&](auto& world, int rank) { return world.all_reduce(values[rank]); })));
  for (const Ints& result : values) ASSERT_TRUE(result == sums);

  EXPECT_TRUE(
      succeeds(run([&](auto& world, int rank) { return world.reduce_scatter(values[rank]); })));
  for (int rank = 0; rank < size; ++rank) {
    ASSERT_TRUE(block_in(values[rank], rank) == block_in(sums, rank));
    const int other = (rank + 1) % size;
    ASSERT_TRUE(other == rank ||
                block_in(values[rank], other) == block_in(ramp(count, rank, 1), other));
  }
  EXPECT_TRUE(succeeds(on_all(job, size, [&](const Group& world, int rank) {
    const auto [first, length] = world.block(count, rank);
    return world.all_gather(std::span(values[rank]).subspan(first, length), values[rank]);
  })));
  for (const Ints& result : values) ASSERT_TRUE(result == sums);

  const int root = size / 2;
  EXPECT_TRUE(
      succeeds(run([&](auto& world, int rank) { return world.reduce(values[rank], root); })));
  for (int rank = 0; rank < size; ++rank)
    ASSERT_TRUE(values[rank] == (rank == root ? sums : ramp(count, rank, 1)));

  EXPECT_TRUE(
      succeeds(run([&](auto& world, int rank) { return world.broadcast(values[rank], root); })));
  for (const Ints& result : values) ASSERT_TRUE(result == ramp(count, root, 1));

  // Each worker sends block p to group rank p, so the counts are uneven and may be zero.
  std::vector<Ints> received(size);
  EXPECT_TRUE(succeeds(run([&](const Group& world, int rank) {
    std::vector<std::size_t> sends(size);
    for (int group_rank = 0; group_rank < size; ++group_rank)
      sends[group_rank] = world.block(count, group_rank).count;
    received[rank].resize(sends[rank] * size);
    return world.all_to_all(values[rank], sends, received[rank], std::vector(size, sends[rank]));
  })));
  for (int rank = 0; rank < size; ++rank) {
    const auto [first, length] = job.worker(0).world().block(count, rank);
    for (std::size_t i = 0; i < received[rank].size(); ++i)
      ASSERT_EQ(received[rank][i], (i / length) + first + (i % length));
  }
}

TEST(Groups, FollowTheOrderOfTheirListAndOverlap) {
  TestJob job({.servers = 0, .workers = 4});
  std::vector<Ints> gathered(4, Ints(3));
  std::vector<Ints> own{{0}, {1}, {2}, {3}};
  std::vector<Ints> sums(4, Ints(100'000, 1));
  std::vector<Rpc> calls;
  const auto gather = [&](int rank) {
    const Group group = job.worker(rank).group({2, 0, 1}).value();
    calls.push_back(group.all_gather(own[rank], gathered[rank]));
  };
  const auto add_twice = [&](int rank) {
    for (int i = 0; i < 2; ++i)
      calls.push_back(job.worker(rank).group({1, 2, 3}).value().all_reduce(sums[rank]));
  };
  // Workers 1 and 2 are in both groups, and call the two groups in opposite orders.
  gather(0), gather(1), add_twice(1), add_twice(2), gather(2), add_twice(3);
  EXPECT_TRUE(succeeds(wait_all(calls)));
  for (const int rank : {0, 1, 2}) EXPECT_EQ(gathered[rank], (Ints{2, 0, 1}));
  for (const int rank : {1, 2, 3}) EXPECT_TRUE(sums[rank] == Ints(100'000, 9));
  EXPECT_EQ(job.worker(1).group({2, 0, 1}).value().place(), 2);  // Tests the alias of group_rank().
}

TEST(Groups, NameWhatIsWrongWithTheirList) {
  TestJob job({.servers = 0, .workers = 3});
  const auto error = [&](std::vector<int> ranks) {
    return job.worker(0).group(std::move(ranks)).status();
  };
  EXPECT_TRUE(fails(error({}), Code::invalid_argument, "empty"));
  EXPECT_TRUE(fails(error({0, 1, 1}), Code::invalid_argument, "rank 1 is listed twice"));
  EXPECT_TRUE(fails(error({0, 3}), Code::invalid_argument, "no worker 3"));
  EXPECT_TRUE(fails(error({0, -1}), Code::invalid_argument, "no worker -1"));
  EXPECT_TRUE(fails(error({1, 2}), Code::invalid_argument, "is not in the list"));
}

TEST(Groups, WorkAloneAndOnceSetUpAskTheSchedulerNothing) {
  Job alone({.way = Way::embedded});
  Floats values{1, 2};
  EXPECT_TRUE(succeeds(alone.worker().world().all_reduce(values, Op::average).wait()));
  EXPECT_EQ(values, (Floats{1, 2}));

  TestJob job({.servers = 0, .workers = 3, .settings = {.dead_after = std::chrono::hours(1)}});
  const auto enter_barrier = [&](const Group&, int rank) {
    return job.worker(rank).group({2, 1, 0}).value().barrier();
  };
  on_all(job, 3, enter_barrier).value();
  const std::uint64_t before = job.traffic().scheduler_messages;
  for (int i = 0; i < 100; ++i) on_all(job, 3, enter_barrier).value();
  EXPECT_EQ(job.traffic().scheduler_messages, before);
}

TEST(Messages, AreMatchedInOrderWhateverElseTheGroupDoes) {
  TestJob job({.servers = 0, .workers = 3});
  const Group zero = job.worker(0).world();
  const Group two = job.worker(2).world();
  const Ints large = ramp(500'000, 0, 1);
  const std::string text = "bytes";
  Ints got(large.size());
  std::string received_text(5, ' ');
  std::string echoed(5, ' ');
  const Rpc unmatched = zero.barrier();
  const std::array calls{zero.send(large, 2), zero.send(text, 2),  zero.receive(echoed, 2),
                         two.send(text, 0),   two.receive(got, 0), two.receive(received_text, 0)};
  EXPECT_TRUE(succeeds(wait_all(calls)));
  EXPECT_TRUE(got == large);
  EXPECT_EQ(received_text + echoed, "bytesbytes");
  EXPECT_FALSE(unmatched.ready());
  EXPECT_TRUE(fails(zero.send(text, 0).wait(), Code::invalid_argument, "not another"));
}

using Bf16Sums = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(Workers, Bf16Sums, testing::Values(2, 3, 8, 17, many_workers));

TEST_P(Bf16Sums, KeepTheBoundAndGiveAllTheSameBits) {
  const int size = GetParam();
  for (const std::size_t count : {50, 9000}) {
    std::mt19937 random(size);
    std::vector<Floats> inputs(size, Floats(count));
    std::vector<double> sum(count);
    std::vector<double> magnitude(count);
    for (Floats& input : inputs) {
      for (std::size_t i = 0; i < count; ++i) {
        // Even elements are never negative, so rounding at each step would drift furthest there.
        input[i] =
            std::ldexp(static_cast<float>(random() % 100'000) - (i % 2 == 0 ? 0.0F : 5e4F), -12);
        sum[i] += input[i];
        magnitude[i] += std::abs(input[i]);
      }
    }
    Floats first_run;
    for (const std::uint64_t seed : {1, 2}) {
      if (seed == 2 && size == many_workers) break;
      TestJob job({.servers = 0, .workers = size, .seed = seed, .settings = {.wire = "bf16"}});
      std::vector<Floats> values = inputs;
      on_all(job, size, [&](auto& world, int rank) {
        return world.all_reduce(values[rank]);
      }).value();
      if (seed == 1) first_run = values.front();
      for (const Floats& result : values) ASSERT_TRUE(result == first_run);
    }
    double worst = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const double error = std::abs(first_run[i] - sum[i]);
      ASSERT_LE(error,
                (0x1p-8 + (size * 0x1p-23)) * (magnitude[i] + std::abs(sum[i])) * (1 + 0x1p-8));
      worst = std::max(worst, error / magnitude[i]);
    }
    EXPECT_GT(worst, 0x1p-14);  // The error shows that the values were sent as bfloat16.
  }
}

TEST(Bf16, RoundsWhatItMovesForTheSenderToo) {
  TestJob job({.servers = 0, .workers = 3});
  constexpr float between = 1.006F;
  constexpr float rounded = 1.0078125F;
  for (const std::size_t count : {3, 300'000}) {
    std::vector<Floats> values(3, Floats(count, between));
    on_all(job, 3, [&](auto& world, int rank) {
      return world.broadcast(values[rank], 1, {.wire = Wire::bf16});
    }).value();
    for (const Floats& result : values) EXPECT_TRUE(result == Floats(count, rounded));
    const Floats block(count / 3, -between);
    on_all(job, 3, [&](auto& world, int rank) {
      return world.all_gather(block, values[rank], {.wire = Wire::bf16});
    }).value();
    for (const Floats& result : values) EXPECT_TRUE(result == Floats(count, -rounded));
  }
}

TEST(Bf16, RoundsPulledRowsAndGradientsButNotWhatIsPut) {
  for (const Way way : {Way::embedded, Way::sim, Way::shm}) {
    for (const int servers : {1, 3}) {
      Job job(
          {.way = way, .servers = servers, .settings = {.chunk_bytes = 50'000, .wire = "bf16"}});
      const Table table = job.table({.name = "t", .dim = 100, .optimizer = Sgd{1}});
      Keys keys = first_keys(500);
      Slots rows = job.worker().slots(keys.size(), 100).value();
      const auto all_are = [&](float value) {
        return std::ranges::count(rows.values(), value) == 50'000;
      };
      std::ranges::fill(rows.values(), 1.006F);
      table.put(keys, rows).wait().value();
      table.pull(keys, rows, {.wire = Wire::float32}).wait().value();
      EXPECT_TRUE(all_are(1.006F));
      table.update_and_pull(keys, rows, rows).wait().value();
      EXPECT_TRUE(all_are(static_cast<float>(BFloat16(1.006F - 1.0078125F))));

      // Gradients of a repeated key are summed first, and rounded once.
      table.clear().wait().value();
      for (Key& key : keys) key /= 2;
      std::ranges::fill(rows.values(), 0.503F);
      table.update(keys, rows).wait().value();
      table.pull(keys, rows).wait().value();
      EXPECT_TRUE(all_are(-1.0078125F));
    }
  }
}

}  // namespace
}  // namespace shardwire
