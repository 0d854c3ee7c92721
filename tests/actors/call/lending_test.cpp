// Once a call has ended or its Rpc is gone, nothing touches its buffers.
#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::Each;

/// Each call moves 8 MiB, more than flow-control credit and socket buffers allow in flight at once.
struct Lending : testing::Test {
  static constexpr std::size_t dim = 256;
  static Table open(Job& job) { return job.table({.name = "t", .dim = dim, .init = Constant{1}}); }

  static bool all_in(const Floats& values, std::initializer_list<float> allowed) {
    return std::ranges::all_of(
        values, [&](float value) { return std::ranges::count(allowed, value) != 0; });
  }

  Keys keys = first_keys(8192);
  Floats buffer = Floats(keys.size() * dim, 2);
};

TEST_F(Lending, AFrozenShardsLateReplyMissesTheBuffer) {
  Job job({.way = Way::tcp});
  const Table table = open(job);
  {
    const auto thaw = job.freeze_shard();
    EXPECT_TRUE(
        fails(table.pull(keys, buffer, {.timeout = 20ms}).wait(), Code::timed_out, "server 0"));
  }
  EXPECT_THAT(pull(table, {1}), Each(1));
  EXPECT_TRUE(all_in(buffer, {2}));
}

TEST_F(Lending, ATimedOutWriteNeverCarriesTheBuffersLaterContents) {
  Job job({.way = Way::tcp});
  const Table table = open(job);
  {
    const auto thaw = job.freeze_shard();
    const Status status = table.put(keys, buffer, {.timeout = 20ms}).wait();
    EXPECT_TRUE(fails(status, Code::timed_out));
    EXPECT_TRUE(status.may_have_applied());
    std::ranges::fill(buffer, 3);
  }
  EXPECT_TRUE(all_in(pull(table, keys), {1, 2}));
}

TEST_F(Lending, ADroppedWriteFinishesFromACopy) {
  Job job({.way = Way::tcp});
  const Table table = open(job);
  {
    const auto thaw = job.freeze_shard();
    (void)table.update_and_pull(keys, buffer, buffer);
    std::ranges::fill(buffer, 3);
    EXPECT_TRUE(fails(job.worker().flush({.timeout = 5ms}).wait(), Code::timed_out,
                      "an earlier update_and_pull"));
  }
  EXPECT_TRUE(all_in(pull(table, keys), {1 - (0.01F * 2)}));
  EXPECT_TRUE(all_in(buffer, {3}));
}

TEST_F(Lending, ADroppedUpdateIsRoundedFromACopy) {
  Job job({.way = Way::tcp});
  const Table table = open(job);
  {
    const auto thaw = job.freeze_shard();
    std::ranges::fill(buffer, 2.001F);
    (void)table.update(keys, buffer, {.wire = Wire::bf16});
    std::ranges::fill(buffer, 3);
  }
  EXPECT_TRUE(all_in(pull(table, keys), {1 - (0.01F * 2)}));
}

TEST_F(Lending, APullCanBeCancelledAtAnyPoint) {
  Job job({.settings = {.chunk_bytes = 100'000}});
  const Table table = open(job);
  keys.resize(256);
  buffer.resize(keys.size() * dim);
  int cut_short = 0;
  for (Duration wait = 0us; wait < 600us; wait += 15us) {
    std::ranges::fill(buffer, 2);
    const Rpc rpc = table.pull(keys, buffer);
    job.cluster.simulation().run_for(wait);
    rpc.cancel();
    cut_short += buffer.front() != buffer.back() ? 1 : 0;
    std::ranges::fill(buffer, 3);
    job.cluster.simulation().run_for(1s);
    ASSERT_TRUE(all_in(buffer, {3}));
  }
  EXPECT_GT(cut_short, 0);
}

TEST_F(Lending, DroppingAPullCancelsItEvenOnTheLoopOfAnEmbeddedShard) {
  std::promise<Code> status_after_drop;
  Job job({.way = Way::embedded});
  const Table table = open(job);
  Slots slots = job.worker().slots(keys.size(), dim).value();
  job.worker().flush().then([&](const Status&) {
    (void)table.pull(keys, slots);
    status_after_drop.set_value(slots.status());
    std::ranges::fill(slots.values(), 3);
  });
  EXPECT_EQ(status_after_drop.get_future().get(), Code::cancelled);
  EXPECT_GT(table.count().value(), 0);  // The shard did handle the pull.
  EXPECT_TRUE(all_in({slots.values().begin(), slots.values().end()}, {3}));
}

}  // namespace
}  // namespace shardwire
