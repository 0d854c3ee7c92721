// The count of updates that Adam's bias correction uses.
#include <shardwire/testing/gtest.hpp>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

Extensions with_step_recorder() {
  return Extensions().add_optimizer(
      "recorder", [](const RowUpdate& update) { update.row[0] = static_cast<float>(update.step); });
}

/// Updates `updates` different keys, one per call. Returns the step number of the last update.
float last_step_of(const Worker& worker, Key updates) {
  const Table table =
      worker.table({.name = "t", .dim = 1, .optimizer = CustomOptimizer{"recorder"}}).value();
  for (Key key = 0; key < updates; ++key) (void)table.update(Keys{key}, Floats{1});
  return pull(table, {updates - 1})[0];
}

TEST(UpdateCounts, AReplacementStartsFromTheFurthestAndTheOthersKeepTheirOwn) {
  TestJob job({.servers = 3, .workers = 3, .extensions = with_step_recorder()});
  EXPECT_EQ(last_step_of(job.worker(0), 9), 9);
  EXPECT_EQ(last_step_of(job.worker(1), 4), 4);
  job.restart("worker 1").value();
  EXPECT_EQ(last_step_of(job.worker(1), 1), 10);
  EXPECT_EQ(last_step_of(job.worker(0), 5), 14);
  EXPECT_EQ(last_step_of(job.worker(1), 1), 11);
  EXPECT_EQ(last_step_of(job.worker(2), 1), 1);
}

TEST(UpdateCounts, ALoadCountsOnlyForAReplacementThatHadJoinedByThen) {
  TestJob job({.workers = 2, .extensions = with_step_recorder()});
  last_step_of(job.worker(0), 9);
  last_step_of(job.worker(1), 4);
  job.worker(0).save("/ckpt").wait().value();
  job.restart("worker 1").value();
  job.worker(1).load("/ckpt").value();
  EXPECT_EQ(last_step_of(job.worker(1), 1), 5);
  EXPECT_EQ(last_step_of(job.worker(0), 10), 19);
  job.restart("worker 1").value();
  EXPECT_EQ(last_step_of(job.worker(1), 1), 20);
}

TEST(UpdateCounts, AClientOfAStandingClusterStartsFromTheFurthestWhenItOpensTheTable) {
  Cluster cluster(Way::sim, 1, real_disk(), with_step_recorder());
  const Node scheduler = cluster.start_scheduler({});
  const Settings settings{.scheduler = scheduler.address()};
  const Node server = cluster.start_server(settings);
  const auto join = [&] { return Cluster::finish_joining(cluster.start_worker(settings)).value(); };
  const Worker early = join();
  EXPECT_EQ(last_step_of(join(), 6), 6);
  EXPECT_EQ(last_step_of(join(), 1), 7);
  EXPECT_EQ(last_step_of(early, 1), 8);
}

}  // namespace
}  // namespace shardwire
