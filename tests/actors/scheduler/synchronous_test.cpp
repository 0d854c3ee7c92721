#include <shardwire/testing/harness.hpp>

#include <random>

#include "tests/actors/job.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

TableDefinition synchronous_table(Optimizer optimizer = Sgd{.lr = 1}, std::size_t dim = 1,
                                  Initializer init = {}) {
  return {.name = "t",
          .dim = dim,
          .optimizer = std::move(optimizer),
          .init = init,
          .consistency = Consistency::synchronous};
}

/// Three workers pull bags and update, in an order shuffled by `seed`. Returns the final rows.
Floats train_synchronously(Way way, int servers, std::uint64_t seed) {
  Job job({.way = way, .servers = servers, .workers = 3, .settings = {.chunk_bytes = 256 * seed}});
  std::vector<Table> tables;
  tables.reserve(job.workers.size());
  for (const Worker& worker : job.workers)
    tables.push_back(worker.table(synchronous_table(Adam{.lr = 0.1F}, 5, Normal{})).value());
  std::mt19937_64 order(seed);
  std::array ranks{0, 1, 2};
  for (int step = 0; step < 10; ++step) {
    std::ranges::shuffle(ranks, order);
    std::vector<Rpc> steps;
    for (const int rank : ranks) {
      std::mt19937_64 data((step * 3) + rank);
      Keys keys(90);
      for (Key& key : keys) key = data() % 50;
      const std::vector<std::uint64_t> offsets{0, 20, 70};
      Floats vectors(offsets.size() * 5);
      tables[rank].pull_bags({keys, offsets, {}, Pooling::mean}, vectors).wait().value();
      (void)tables[rank].update_bags({keys, offsets}, vectors);
      (void)tables[rank].update(Keys{1, 2, 1}, vectors);
      steps.push_back(job.workers[rank].step());
    }
    wait_all(steps).value();
  }
  return pull(tables[0], first_keys(50));
}

TEST(Synchronous, AnyShardCountBrokerAndOrderGiveTheSameBits) {
  const Floats expected = train_synchronously(Way::sim, 1, 1);
  EXPECT_EQ(train_synchronously(Way::sim, 7, 2), expected);
  EXPECT_EQ(train_synchronously(Way::tcp, 3, 3), expected);
  EXPECT_EQ(train_synchronously(Way::shm, 2, 4), expected);
}

struct Stepping : testing::Test {
  void update(int rank, float gradient) {
    job.worker(rank).find_table("t").value().update(Keys{1}, Floats{gradient}).wait().value();
  }

  Harness job{{.servers = 2, .workers = 2}};
  Table table = job.worker(0).table(synchronous_table()).value();
};

TEST_F(Stepping, UpdatesWaitForTheStepAndLaterPullsForThem) {
  update(0, 1);
  update(1, 2);
  EXPECT_EQ(pull(table, {1}), Floats{0});
  const Rpc step = job.worker(0).step();
  Floats row(1);
  const Rpc later = table.pull(Keys{1}, row);
  job.run_for(1s);
  EXPECT_FALSE(step.ready() || later.ready());
  EXPECT_TRUE(succeeds(job.worker(1).step().wait()));
  EXPECT_TRUE(succeeds(later.wait()));
  EXPECT_EQ(row, Floats{-3});
}

TEST_F(Stepping, AWorkerThatLeavesIsCountedOnceAndNotWaitedFor) {
  update(1, 2);
  job.worker(1).close().value();
  for (const float expected : {-3.0F, -4.0F}) {
    update(0, 1);
    EXPECT_TRUE(succeeds(job.worker(0).step().wait()));
    EXPECT_EQ(pull(table, {1}), Floats{expected});
  }
}

TEST_F(Stepping, ATimeoutNamesWhoIsLateAndLosesNothing) {
  update(0, 1);
  const Status late = job.worker(0).step({.timeout = 1s}).wait();
  EXPECT_TRUE(fails(late, Code::timed_out, "worker 1 did not step"));
  EXPECT_FALSE(late.may_have_applied());
  EXPECT_TRUE(succeeds(wait_all(std::array{job.worker(0).step(), job.worker(1).step()})));
  EXPECT_EQ(pull(table, {1}), Floats{-1});
}

TEST_F(Stepping, ADeathFailsItAndDropsWhatTheDeadHadStaged) {
  update(1, 2);
  const Rpc step = job.worker(0).step();
  job.kill("worker 1");
  EXPECT_TRUE(fails(step.wait(), Code::unreachable, "worker 1"));
  job.restart("worker 1").value();
  update(1, 2);
  EXPECT_TRUE(succeeds(wait_all(std::array{job.worker(0).step(), job.worker(1).step()})));
  EXPECT_EQ(pull(table, {1}), Floats{-2});
}

TEST_F(Stepping, AnAbortCountsAsADeath) {
  update(1, 2);
  job.worker(1).abort("bad data");
  EXPECT_TRUE(fails(job.worker(0).step().wait(), Code::unreachable, "worker 1 failed: bad data"));
  EXPECT_EQ(pull(table, {1}), Floats{0});
}

TEST_F(Stepping, NothingOvertakesAJointCallThatWaitsForIt) {
  const Table other = job.worker(0).table({.name = "other", .dim = 1}).value();
  const Keys key{1};
  const Floats one{1};
  const std::array calls{job.worker(0).step(),
                         job.worker(0).update({{table, key, one}, {other, key, one}}),
                         other.put(key, one), job.worker(1).step()};
  EXPECT_TRUE(succeeds(wait_all(calls)));
  EXPECT_EQ(pull(other, key), one);
}

TEST_F(Stepping, AWritePastTheLimitFailsItselfAndKeepsTheWorkerFromEntering) {
  TableDefinition small = synchronous_table();
  small.name = "small";
  small.routing = ByModulo{};
  small.max_rows_per_shard = 1;
  const Table limited = job.worker(0).table(small).value();
  limited.update(Keys{0}, Floats{1}).wait().value();
  (void)limited.update(Keys{2}, Floats{1});
  const Rpc others = job.worker(1).step();
  EXPECT_TRUE(fails(job.worker(0).step().wait(), Code::limit_reached, "small"));
  EXPECT_FALSE(others.ready());
  EXPECT_TRUE(succeeds(job.worker(0).step().wait()));
  EXPECT_EQ(pull(limited, {0}), Floats{-1});
}

TEST_F(Stepping, AStepWaitsForASaveSoThatTheCheckpointIsConsistent) {
  const Rpc save = job.worker(0).save("/ckpt");
  update(0, 1);
  EXPECT_TRUE(succeeds(wait_all(std::array{job.worker(0).step(), job.worker(1).step()})));
  EXPECT_TRUE(save.ready());
  job.worker(0).load("/ckpt").value();
  EXPECT_EQ(pull(table, {1}), Floats{0});
}

TEST_F(Stepping, ResetLinksRepeatNothing) {
  for (int round = 0; round < 60; ++round) {
    (void)table.update(Keys{1}, Floats{1});
    const std::array steps{job.worker(0).step(), job.worker(1).step()};
    for (int message = 0; message < round % 12; ++message) job.step();
    job.reset(round % 5 < 2 ? "scheduler" : "server " + std::to_string(round % 2),
              round % 5 < 3 ? "worker 0" : "scheduler");
    ASSERT_TRUE(succeeds(wait_all(steps)));
  }
  EXPECT_EQ(pull(table, {1}), Floats{-60});
}

TEST_F(Stepping, UpdateAndPullIsRefused) {
  Floats row{1};
  EXPECT_TRUE(fails(table.update_and_pull(Keys{1}, row, row).wait(), Code::invalid_argument,
                    "synchronous"));
}

TEST(Synchronous, ATimeoutDoesNotBlameWorkersThatTimedOutEarlier) {
  Harness job({.workers = 3});
  const Rpc first = job.worker(0).step({.timeout = 1s});
  const Rpc second = job.worker(1).step({.timeout = 2s});
  EXPECT_TRUE(fails(first.wait(), Code::timed_out, ": worker 2 did not step"));
  EXPECT_TRUE(fails(second.wait(), Code::timed_out, ": worker 2 did not step"));
}

TEST(Synchronous, AResumedRunEqualsAnUnbrokenOne) {
  const Scratch folder;
  const auto train = [](Job& job, const Table& table) {
    for (const float gradient : {1.0F, -3.0F, 2.0F}) {
      (void)table.update(Keys{1}, Floats{gradient});
      job.worker().step().wait().value();
    }
    return pull(table, {1});
  };
  Job first({.way = Way::embedded});
  const Table table = first.table(synchronous_table(Adam{}));
  train(first, table);
  first.worker().save(folder / "ckpt").wait().value();
  Job second({.way = Way::embedded, .servers = 2});
  second.worker().load(folder / "ckpt").value();
  EXPECT_EQ(train(second, second.table(synchronous_table(Adam{}))), train(first, table));
}

}  // namespace
}  // namespace shardwire
