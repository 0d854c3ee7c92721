// A handler that runs for long stops its node's heartbeats, and the node is declared dead. Handlers
// take no virtual time, so these tests count the work that is done between two events.
#include <shardwire/testing/gtest.hpp>

#include <algorithm>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

struct BoundedTurns : testing::Test {
  static constexpr std::size_t chunk_rows = 100;

  Table open(const std::string& name, Consistency consistency, int rank = 0) {
    return job.worker(rank)
        .table({.name = name,
                .dim = 1,
                .optimizer = CustomOptimizer{"counting"},
                .consistency = consistency})
        .value();
  }

  /// Runs until `calls` end. Returns the most rows that the optimizer updated in any one event.
  std::size_t longest_turn(const std::vector<Rpc>& calls) {
    std::size_t most = 0;
    const auto have_ended = [&] {
      most = std::max(most, std::exchange(updated, 0));
      return std::ranges::all_of(calls, &Rpc::ready);
    };
    EXPECT_TRUE(job.run_until(have_ended, 1min));
    EXPECT_TRUE(succeeds(wait_all(calls)));
    return most;
  }

  /// Both workers add 1 to all keys of two tables, and step.
  std::vector<Rpc> start_step() {
    std::vector<Rpc> steps;
    for (const int rank : {0, 1}) {
      for (const char* name : {"a", "b"})
        open(name, Consistency::synchronous, rank).update(keys, ones).wait().value();
      steps.push_back(job.worker(rank).step());
    }
    return steps;
  }

  void await_first_row() {
    ASSERT_TRUE(job.run_until([this] { return updated != 0; }, 1s));
  }

  std::size_t updated = 0;
  TestJob job{
      {.workers = 2,
       .settings = {.partitions = 4, .chunk_bytes = chunk_rows * sizeof(float)},
       .extensions = Extensions().add_optimizer("counting", [this](const RowUpdate& update) {
         update.row[0] += update.gradient[0];
         ++updated;
       })}};
  Table last = open("b", Consistency::synchronous);
  Keys keys = first_keys(20 * chunk_rows);
  Floats ones = Floats(keys.size(), 1);
  Floats twos = Floats(keys.size(), 2);
};

TEST_F(BoundedTurns, AStepIsAppliedInSlices) {
  EXPECT_LE(longest_turn(start_step()), 2 * chunk_rows);
  EXPECT_EQ(pull(last, keys), twos);
}

TEST_F(BoundedTurns, NoPullSeesHalfAStep) {
  const Table first = open("a", Consistency::synchronous);
  const std::vector<Rpc> steps = start_step();
  await_first_row();
  steps[0].cancel();
  EXPECT_EQ(pull(first, keys), twos);
  EXPECT_EQ(pull(last, keys), twos);
}

TEST_F(BoundedTurns, NoSaveHoldsHalfAStep) {
  const std::vector<Rpc> steps = start_step();
  await_first_row();
  steps[0].cancel();
  job.worker(0).save("/ckpt").wait().value();
  job.worker(0).load("/ckpt").value();
  for (const char* name : {"a", "b"})
    EXPECT_EQ(pull(open(name, Consistency::synchronous), keys), twos);
}

TEST_F(BoundedTurns, AStepThatHasBegunKeepsTheGradientsOfAWorkerThatDies) {
  const std::vector<Rpc> steps = start_step();
  await_first_row();
  steps[1].cancel();
  job.worker(1).abort("it ends");
  EXPECT_TRUE(succeeds(steps[0].wait()));
  for (const char* name : {"a", "b"})
    EXPECT_EQ(pull(open(name, Consistency::synchronous), keys), twos);
}

TEST_F(BoundedTurns, AnUpdateOfAHugeBagGoesInChunks) {
  const Table table = open("bags", Consistency::asynchronous);
  keys = first_keys(140'000);
  const std::array<std::uint64_t, 1> offsets{0};
  EXPECT_LE(longest_turn({table.update_bags({keys, offsets}, Floats{3})}), keys.size() / 10);
  EXPECT_EQ(pull(table, {0, keys.back()}), (Floats{3, 3}));
}

/// A no-op optimizer that runs a callback in its destructor. A table's copy of the optimizer is
/// destroyed together with its rows, so the callback shows which thread frees them.
struct DestructionObserver {
  DestructionObserver(const DestructionObserver&) = default;
  DestructionObserver& operator=(const DestructionObserver&) = delete;
  explicit DestructionObserver(Task callback) : on_destroy(std::move(callback)) {}
  ~DestructionObserver() { on_destroy(); }  // NOLINT(bugprone-exception-escape): it only counts.
  void operator()(const RowUpdate& /*update*/) const {}

  Task on_destroy;
};

TEST(FreeingRows, ClearAndDropFreeALargeTableOffTheLoopAndKeepTheOrder) {
  std::atomic<const Loop*> shard = nullptr;
  std::atomic<int> freed_off_the_loop = 0;
  const DestructionObserver observer([&] {
    if (const Loop* loop = shard; loop != nullptr && !loop->is_current()) ++freed_off_the_loop;
  });
  Job job({.way = Way::tcp, .extensions = Extensions().add_optimizer("observer", observer)});
  const Table table =
      job.table({.name = "t", .dim = 4096, .optimizer = CustomOptimizer{"observer"}});
  const Keys keys = first_keys(512);
  const Floats ones(keys.size() * 4096, 1);
  shard = job.last_shard;
  EXPECT_TRUE(
      succeeds(wait_all(std::array{table.add(keys, ones), table.clear(), table.add(keys, ones)})));
  EXPECT_EQ(freed_off_the_loop, 1);
  EXPECT_TRUE(pull(table, keys) == ones);
  table.drop().value();
  EXPECT_EQ(freed_off_the_loop, 2);
  shard = nullptr;
}

/// The worker builds 80 MiB of output from a single row, by copying or pooling that row locally.
struct LargeOutput : testing::Test {
  static constexpr std::size_t dim = 4096;

  /// Whether the output was seen partly filled between two events.
  bool is_filled_in_slices(const Rpc& call) {
    bool was_partly_filled = false;
    job.run_until(
        [&] {
          was_partly_filled |= output[dim] != 0 && output.back() == 0;
          return call.ready();
        },
        1s);
    EXPECT_TRUE(succeeds(call.wait()));
    return was_partly_filled;
  }

  TestJob job{{.servers = 2}};
  Table table = job.worker(0)
                    .table({.name = "t",
                            .dim = dim,
                            .init = Constant{1},
                            .consistency = Consistency::synchronous})
                    .value();
  Keys keys = Keys(5000, 7);
  Floats output = Floats(keys.size() * dim);
};

TEST_F(LargeOutput, RepeatedKeysAreFilledInSlices) {
  EXPECT_TRUE(is_filled_in_slices(table.pull(keys, output)));
  for (std::size_t slot = 0; slot < keys.size(); ++slot) ASSERT_EQ(output[slot * dim], 1);
}

TEST_F(LargeOutput, BagsArePooledInSlicesAndALongOneStaysWhole) {
  std::vector<std::uint64_t> offsets = first_keys(keys.size());
  keys.resize(keys.size() + 1000, 7);
  EXPECT_TRUE(is_filled_in_slices(table.pull_bags({keys, offsets}, output)));
  for (std::size_t bag = 0; bag + 1 < offsets.size(); ++bag) ASSERT_EQ(output[bag * dim], 1);
  EXPECT_EQ(output.back(), 1001);
}

TEST(LargeBags, AnUpdateThatIsSpreadInSlicesCountsEachKeyOnce) {
  constexpr std::size_t dim = 16'384;
  TestJob job;
  const Table table = job.worker(0)
                          .table({.name = "t",
                                  .dim = dim,
                                  .optimizer = Sgd{.lr = 1},
                                  .consistency = Consistency::synchronous})
                          .value();
  Keys keys(1200, 1);
  keys.back() = 2;
  const std::array<std::uint64_t, 4> offsets{0, 3, 3, 1100};
  Floats gradients(offsets.size() * dim, 1);
  gradients.back() = 5;
  (void)table.update_bags({keys, offsets}, gradients);
  job.worker(0).step().wait().value();
  const Floats rows = pull(table, {1, 2});
  EXPECT_EQ((Floats{rows[0], rows[dim - 1], rows[dim], rows.back()}),
            (Floats{-1199, -1595, -1, -5}));
}

}  // namespace
}  // namespace shardwire
