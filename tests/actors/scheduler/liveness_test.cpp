#include <shardwire/testing/gtest.hpp>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

struct Liveness : testing::Test {
  /// Advances virtual time by `time`. Returns the call's status, or `pending` if it has not ended.
  Status after(std::chrono::milliseconds time, const Rpc& rpc) {
    job.run_for(time);
    return rpc.ready() ? rpc.wait() : Status(Code::pending, "");
  }

  TestJob job{{.servers = 2, .workers = 3, .settings = {.shards = 2}}};
  Table table = job.worker(0).table({.name = "t", .dim = 1}).value();
  Keys keys = first_keys(40);
  Floats rows = Floats(40, 1);
};

TEST_F(Liveness, AnIdleJobStaysAlive) {
  job.run_for(10min);
  EXPECT_THAT(job.worker(0).dead_nodes().value(), IsEmpty());
}

TEST_F(Liveness, AKilledWorkerIsReportedWithinASecond) {
  const Rpc barrier = job.worker(0).barrier("b");
  job.kill("worker 2");
  EXPECT_TRUE(fails(after(1s, barrier), Code::unreachable, "lost worker 2"));
  EXPECT_THAT(job.worker(1).dead_nodes().value(), ElementsAre(NodeId{Role::worker, 2}));
}

TEST_F(Liveness, AFrozenServerFailsAPullByNameAndExitsWhenItThaws) {
  job.freeze("server 1");
  const Rpc rpc = table.pull(keys, rows);
  EXPECT_TRUE(fails(after(8s, rpc), Code::pending));
  EXPECT_TRUE(fails(after(2s, rpc), Code::unreachable, "lost server 1"));
  job.thaw("server 1");
  job.run_for(1s);
  EXPECT_TRUE(fails(job.outcome("server 1").value(), Code::refused, "lost the scheduler"));
  EXPECT_FALSE(table.pull(keys, rows).wait().ok());
}

TEST_F(Liveness, AnEmptyReplacementServerServesNothing) {
  job.partition("worker 0", "server 1");
  // Worker 0 must learn of the replacement from the server itself.
  job.partition("worker 0", "scheduler");
  job.freeze("worker 0");  // Or it may dial before the replacement listens.
  job.restart("server 1").value();
  job.heal();
  EXPECT_TRUE(fails(table.pull(keys, rows).wait(), Code::refused, "server 1"));
  job.run_for(2s);
  EXPECT_TRUE(fails(table.pull(keys, rows).wait(), Code::data_lost, "server 1"));
}

TEST_F(Liveness, AShortPartitionOrFreezeHarmsNobody) {
  const Rpc rpc = table.add(keys, rows);
  job.partition("worker 0", "scheduler");
  job.freeze("server 0");
  job.run_for(5s);
  job.heal();
  job.thaw("server 0");
  EXPECT_TRUE(succeeds(after(20s, rpc)));
  EXPECT_THAT(job.worker(0).dead_nodes().value(), IsEmpty());
}

TEST_F(Liveness, ASchedulerThatStallsAfterAResetDeclaresNobodyDead) {
  job.freeze("server 0");
  job.reset("server 0", "scheduler");
  job.run_for(1ms);
  job.freeze("scheduler");
  job.thaw("server 0");
  job.run_for(2s);
  job.thaw("scheduler");
  job.run_for(2s);
  EXPECT_THAT(job.worker(0).dead_nodes().value(), IsEmpty());
}

TEST_F(Liveness, ABarrierThatTimesOutUnsentKeepsTheWorkersInStep) {
  job.partition("worker 0", "scheduler");
  job.reset("worker 0", "scheduler");
  job.run_for(1ms);
  EXPECT_TRUE(fails(job.worker(0).barrier("b", {.timeout = 100ms}).wait(), Code::timed_out));
  job.heal();
  job.run_for(1s);
  for (const int rank : {1, 2})
    EXPECT_TRUE(fails(job.worker(rank).barrier("b").wait(), Code::timed_out));
  EXPECT_TRUE(succeeds(wait_all(std::array{job.worker(0).barrier("b"), job.worker(1).barrier("b"),
                                           job.worker(2).barrier("b")})));
}

TEST_F(Liveness, ACountThatNeedsADeadWorkerFailsWithItsName) {
  const Rpc barrier = job.worker(0).barrier("b", {.count = 3});
  job.kill("worker 2");
  EXPECT_TRUE(fails(after(1s, barrier), Code::unreachable, "lost worker 2"));
}

TEST_F(Liveness, AJobThatIsSuspendedAsAWholeGoesOn) {
  const std::array nodes{"scheduler", "server 0", "server 1", "worker 0", "worker 1", "worker 2"};
  for (const char* node : nodes) job.freeze(node);
  job.run_for(1h);
  for (const char* node : nodes) job.thaw(node);
  job.run_for(1min);
  EXPECT_THAT(job.worker(0).dead_nodes().value(), IsEmpty());
}

TEST_F(Liveness, AReplacementTakesADeadRankAndTheJobEndsWell) {
  const Rpc doomed = job.worker(0).barrier("b");
  EXPECT_TRUE(succeeds(job.restart("worker 2")));  // Before the scheduler notices the death.
  EXPECT_EQ(job.worker(2).rank(), 2);
  EXPECT_THAT(job.worker(2).dead_nodes().value(), IsEmpty());
  EXPECT_TRUE(fails(doomed.wait(), Code::unreachable, "worker 2"));
  EXPECT_TRUE(fails(job.worker(1).barrier("b").wait(), Code::unreachable, "worker 2"));
  EXPECT_TRUE(succeeds(wait_all(std::array{job.worker(0).barrier("b"), job.worker(1).barrier("b"),
                                           job.worker(2).barrier("b")})));
  for (const int rank : {0, 1, 2}) job.worker(rank).close().value();
  job.run_for(1s);
  EXPECT_TRUE(succeeds(job.outcome("server 0").value()));
}

TEST_F(Liveness, AWorkerThatWasDeclaredDeadCanWriteNoMore) {
  job.partition("worker 0", "scheduler");
  job.freeze("worker 0");
  job.run_for(11s);
  // Worker 0 does not know yet that it was declared dead.
  const Status status = table.add(keys, rows).wait();
  EXPECT_TRUE(fails(status, Code::refused, "declared dead"));
  EXPECT_EQ(job.worker(1).find_table("t").value().count().value(), 0);
}

TEST_F(Liveness, ABarrierCountsAWorkerThatEnteredAndLeftWhileTheSchedulerWasBusy) {
  job.freeze("scheduler");
  const std::array entries{job.worker(2).barrier("b"), job.worker(1).barrier("b"),
                           job.worker(0).barrier("b")};
  job.run_for(1s);
  EXPECT_TRUE(fails(job.worker(0).close({1s}), Code::timed_out));
  job.thaw("scheduler");
  EXPECT_TRUE(succeeds(wait_all(std::span(entries).first(2))));
}

TEST_F(Liveness, AFrozenSchedulerEndsTheJobOnEveryNode) {
  const Rpc barrier = job.worker(0).barrier("b");
  job.freeze("scheduler");
  EXPECT_TRUE(fails(after(10s, barrier), Code::unreachable, "lost the scheduler"));
  EXPECT_TRUE(fails(job.worker(1).flush().wait(), Code::unreachable, "silent for 10 s"));
  EXPECT_TRUE(fails(job.outcome("server 0").value(), Code::unreachable, "lost the scheduler"));
}

}  // namespace
}  // namespace shardwire
