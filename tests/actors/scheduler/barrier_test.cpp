#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

struct Barriers : testing::Test {
  Rpc enter(std::size_t rank, const BarrierOptions& options = {}, const char* name = "b") {
    Rpc rpc = job.workers[rank].barrier(name, options);
    job.cluster.simulation().run_for(10ms);
    return rpc;
  }

  Status all_enter() { return wait_all(std::array{enter(0), enter(1), enter(2)}); }

  Job job{{.servers = 2, .workers = 3}};
};

TEST_F(Barriers, HoldEveryoneUntilTheLastComesAgainAndAgain) {
  for (int round = 0; round < 3; ++round) {
    const std::array early{enter(0), enter(2)};
    EXPECT_FALSE(early[0].ready() || early[1].ready());
    EXPECT_TRUE(succeeds(enter(1).wait()));
    EXPECT_TRUE(succeeds(wait_all(early)));
  }
}

TEST_F(Barriers, AWorkerThatEntersTwiceIsInTwoRounds) {
  const std::array twice{enter(0), enter(0)};
  EXPECT_TRUE(succeeds(wait_all(std::array{enter(1), enter(2), twice[0]})));
  EXPECT_FALSE(twice[1].ready());
  EXPECT_TRUE(succeeds(wait_all(std::array{enter(1), enter(2), twice[1]})));
}

TEST_F(Barriers, EnteringFlushesWrites) {
  const Table table = job.table({.name = "t", .dim = 1024});
  const Table readers = job.workers[1].find_table("t").value();
  const std::array others{enter(1), enter(2)};
  const Keys keys = first_keys(4000);
  (void)table.put(keys, Floats(keys.size() * 1024, 1));
  const Rpc writer = job.worker().barrier("b");
  others[0].wait().value();
  EXPECT_EQ(readers.count().value(), keys.size());
}

TEST_F(Barriers, WithACountExtraCallersFormTheNextRound) {
  const std::array rpcs{enter(0, {.count = 2}), enter(1, {.count = 2}), enter(2, {.count = 2})};
  EXPECT_TRUE(succeeds(wait_all(std::span(rpcs).first(2))));
  EXPECT_FALSE(rpcs[2].ready());
  EXPECT_TRUE(succeeds(wait_all(std::array{enter(2, {.count = 2}), rpcs[2]})));
}

TEST_F(Barriers, CallersThatDisagreeOnTheCountBothFail) {
  for (const Rpc& rpc : {enter(0, {.count = 2}), enter(1)}) {
    EXPECT_TRUE(fails(rpc.wait(), Code::conflict, "2 callers, another for all workers"));
  }
  EXPECT_TRUE(succeeds(all_enter()));
}

TEST_F(Barriers, ATimeoutFailsTheRoundForEveryoneAndNamesWhoIsLate) {
  const std::array rpcs{enter(0), enter(2, {.timeout = 5s})};
  const Rpc elsewhere = enter(1, {}, "another");
  for (const Rpc& rpc : rpcs)
    EXPECT_TRUE(fails(rpc.wait(), Code::timed_out, "worker 1 did not come"));
  EXPECT_LT(job.cluster.simulation().now(), Time(6s));
  EXPECT_TRUE(fails(enter(1).wait(), Code::timed_out));
  EXPECT_TRUE(succeeds(all_enter()));
}

TEST_F(Barriers, GivingUpFailsTheRoundEvenWhileStillFlushing) {
  const std::array waiting{enter(1), enter(2)};
  (void)job.table({.name = "t", .dim = 1}).put(Keys{1}, Floats{1});
  job.worker().barrier("b").cancel();
  for (const Rpc& rpc : waiting)
    EXPECT_TRUE(fails(rpc.wait(), Code::cancelled, "worker 0 gave up"));
  EXPECT_TRUE(succeeds(all_enter()));
}

TEST_F(Barriers, AWorkerThatLeftIsNotWaitedFor) {
  const Rpc waiting = enter(0);
  job.workers[2].close().value();
  EXPECT_TRUE(fails(waiting.wait(), Code::unreachable, "worker 2 has left"));
  EXPECT_TRUE(fails(enter(1).wait(), Code::unreachable, "worker 2 has left"));
  EXPECT_TRUE(succeeds(wait_all(std::array{enter(0, {.count = 2}), enter(1, {.count = 2})})));
}

TEST_F(Barriers, AFailedRoundIsNoConflictForACount) {
  EXPECT_FALSE(enter(0, {.timeout = 1s}).wait().ok());
  EXPECT_TRUE(succeeds(enter(0, {.count = 1}).wait()));
}

TEST_F(Barriers, TooManyAtOnceAreRefused) {
  std::vector<Rpc> open(1000);
  for (Rpc& rpc : open) rpc = enter(0);
  EXPECT_TRUE(fails(enter(0).wait(), Code::limit_reached));
  open.pop_back();
  EXPECT_TRUE(succeeds(enter(0, {.count = 1}, "another").wait()));
}

TEST_F(Barriers, BadArgumentsAreNamed) {
  EXPECT_TRUE(fails(enter(0, {}, "").wait(), Code::invalid_argument, "name"));
  EXPECT_TRUE(fails(enter(0, {.count = 0}).wait(), Code::invalid_argument, "count is 0"));
}

}  // namespace
}  // namespace shardwire
