#include <shardwire/testing/gtest.hpp>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

struct ExactlyOnce : testing::Test {
  void lose_next_reply() {
    TestJob::drop(job.expect("server 0", "worker 0", &wire::Header::is_reply));
  }

  TestJob job{{.workers = 2}};
  Table table = job.worker(0)
                    .table({.name = "t", .dim = 1, .optimizer = Sgd{1}, .init = Constant{5}})
                    .value();
  Keys key{7};
  Floats one{1};
  Floats row{0};
};

TEST_F(ExactlyOnce, TenThousandAddsSurviveLostRepliesAndResets) {
  for (int i = 1; i <= 10'000; ++i) {
    (void)table.add(key, one);
    if (i % 37 == 0) lose_next_reply();
    if (i % 101 == 0) job.reset("worker 0", i % 2 == 0 ? "server 0" : "scheduler");
  }
  EXPECT_TRUE(succeeds(job.worker(0).flush().wait()));
  EXPECT_THAT(pull(table, key), ElementsAre(10'005));
}

TEST_F(ExactlyOnce, ARepeatedUpdateAndPullOnlyPulls) {
  const Rpc rpc = table.update_and_pull(key, one, row);
  lose_next_reply();
  lose_next_reply();
  EXPECT_TRUE(succeeds(rpc.wait()));
  EXPECT_THAT(row, ElementsAre(4));
  EXPECT_THAT(pull(table, key), ElementsAre(4));
}

TEST_F(ExactlyOnce, ARepeatedPullKeepsItsFlagsAndRevivesNoRow) {
  std::array<std::uint8_t, 1> found{9};
  const std::array rpcs{table.pull(key, row, {.found = found}), table.erase(key)};
  const Message first_reply = job.expect("server 0", "worker 0");
  TestJob::hold(first_reply);
  job.run_for(1s);
  TestJob::drop(first_reply);
  EXPECT_TRUE(succeeds(wait_all(rpcs)));
  EXPECT_THAT(row, ElementsAre(5));
  EXPECT_THAT(found, ElementsAre(0));
  EXPECT_EQ(table.count().value(), 0);
}

TEST_F(ExactlyOnce, ARequestThatComesTwiceOnOneLinkCountsOnce) {
  const Rpc rpc = table.add(Keys{0}, one);
  const Message request = job.expect("worker 0", "server 0");
  job.inject("worker 0", "server 0", request.header(),
             {std::string(8, 0), std::string("\0\0\x80\x3f", 4)});
  EXPECT_TRUE(succeeds(rpc.wait()));
  EXPECT_THAT(pull(table, {0}), ElementsAre(6));
}

TEST_F(ExactlyOnce, AWriteThatTimedOutUnseenIsNotResent) {
  job.partition("worker 0", "server 0");
  EXPECT_TRUE(table.add(key, one, {1s}).wait().may_have_applied());
  job.reset("worker 0", "server 0");
  job.heal();
  EXPECT_THAT(pull(table, key), ElementsAre(5));
}

TEST_F(ExactlyOnce, ABarrierEntryIsNotCountedAgain) {
  const Rpc first = job.worker(0).barrier("b", {.count = 2});
  job.run_for(1s);
  job.reset("worker 0", "scheduler");
  job.run_for(1s);
  EXPECT_FALSE(first.ready());
  const Rpc second = job.worker(1).barrier("b", {.count = 2});
  TestJob::drop(job.expect("scheduler", "worker 0", &wire::Header::is_reply));
  EXPECT_TRUE(succeeds(wait_all(std::array{first, second})));
}

TEST_F(ExactlyOnce, AJobEndsWellOverNewLinks) {
  job.worker(1).close().value();
  job.reset("worker 0", "scheduler");
  EXPECT_TRUE(succeeds(job.worker(0).close()));
  job.reset("server 0", "scheduler");
  job.run_for(1s);
  EXPECT_TRUE(succeeds(job.outcome("scheduler").value()));
}

}  // namespace
}  // namespace shardwire
