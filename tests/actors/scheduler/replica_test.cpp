#include <shardwire/testing/gtest.hpp>

#include "tests/actors/job.hpp"
#include "tests/actors/warnings.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

bool is_row_record(const wire::Header& header) {
  return header.has_record() && header.has_moved_rows();
}

bool is_answer(const wire::Header& header) { return header.is_reply(); }

/// A table in which each key's row holds that key. Server s is the home of the keys s modulo 3.
struct Replicas : testing::Test {
  explicit Replicas(int replicas = 2)
      : job({.servers = 3,
             .settings = {
                 .partitions = 12, .timeout = 30s, .chunk_bytes = 64, .replicas = replicas}}) {
    table.put(keys, expected).wait().value();
  }

  void expect_every_row() const {
    EXPECT_EQ(table.count().value(), keys.size());
    EXPECT_EQ(pull(table, keys), expected);
  }

  Rpc add_one() {
    for (float& value : expected) ++value;
    return table.add(keys, ones);
  }

  /// Only succeeds if the shards have all their copies.
  void expect_to_survive(const std::string& server) {
    job.restart(server).value();
    add_one().wait().value();
    expect_every_row();
    job.run_for(2s);
  }

  Table synchronous_table() const {
    return worker
        .table({.name = "stepped",
                .dim = 1,
                .optimizer = Sgd{.lr = 1},
                .routing = ByModulo{},
                .consistency = Consistency::synchronous})
        .value();
  }

  TestJob job;
  Worker& worker = job.worker(0);
  Table table = worker.table({.name = "t", .dim = 1, .routing = ByModulo{}}).value();
  Keys keys = first_keys(240);
  Floats expected{keys.begin(), keys.end()};
  Floats ones = Floats(keys.size(), 1);
};

TEST_F(Replicas, AJobOutlivesAllServersButOneAndEndsWell) {
  for (const char* server : {"server 0", "server 2"}) {
    job.kill(server);
    add_one().wait().value();
    job.run_for(2s);
  }
  expect_every_row();
  EXPECT_EQ(worker.dead_nodes().value().size(), 2);
  worker.close().value();
  job.run_for(1s);
  EXPECT_TRUE(succeeds(job.outcome("scheduler").value_or(Status(Code::pending, ""))));
}

TEST_F(Replicas, AWriteIsAppliedOnceWhetherOrNotItsRecordHasArrived) {
  for (const bool has_arrived : {false, true}) {
    const Rpc write = add_one();
    const Message record = job.expect("server 0", "server 1", is_row_record);
    Harness::hold(has_arrived ? job.expect("server 1", "server 0", is_answer) : record);
    job.run_for(10ms);
    EXPECT_FALSE(write.ready());
    job.restart("server 0").value();
    write.wait().value();
    expect_every_row();
    job.run_for(2s);
  }
}

TEST_F(Replicas, ARefusedWriteStaysRefusedAndAPullKeepsItsFlags) {
  const Table small =
      worker.table({.name = "small", .dim = 1, .routing = ByModulo{}, .max_rows_per_shard = 1})
          .value();
  job.block("server 0", "worker 0");
  Floats row(1);
  std::vector<std::uint8_t> found{7};
  const Rpc creates = small.pull(Keys{0}, row, {.found = found});
  const Rpc refused = small.put(Keys{3}, Floats{1});
  const Rpc makes_room = small.erase(Keys{0});
  job.run_for(10ms);
  job.kill("server 0");
  EXPECT_TRUE(succeeds(creates.wait()));
  EXPECT_EQ(found[0], 0);
  EXPECT_TRUE(fails(refused.wait(), Code::limit_reached, "max_rows_per_shard"));
  EXPECT_TRUE(succeeds(makes_room.wait()));
  EXPECT_EQ(small.count().value(), 0);
}

TEST_F(Replicas, AFrozenServerIsReplacedAndGetsItsShardBackWhenItThaws) {
  job.freeze("server 0");
  add_one().wait().value();
  job.thaw("server 0");
  job.expect("server 1", "scheduler", [](const wire::Header& header) {
    return header.copy_report().kind() == wire::CopyReport::READY_TO_HAND_OVER;
  });
  job.run_for(1s);
  const Rpc write = add_one();
  job.expect("worker 0", "server 0", &wire::Header::has_batch);
  write.wait().value();
  expect_to_survive("server 1");
}

TEST_F(Replicas, ASchedulerThatIsStalledOrHearsNobodyRemovesNoCopy) {
  job.freeze("scheduler");
  job.run_for(3s);
  job.thaw("scheduler");
  for (const char* server : {"server 0", "server 1", "server 2"}) job.block(server, "scheduler");
  const Harness::Duration end = job.now() + 3s;
  while (const auto message = job.step(end - job.now()))
    ASSERT_FALSE(message->header().has_chain());
}

TEST_F(Replicas, ABackupThatItsPrimaryCannotReachIsRebuiltElsewhere) {
  job.partition("server 0", "server 1");
  add_one().wait().value();
  job.run_for(300ms);
  job.kill("server 0");
  expect_every_row();
}

TEST_F(Replicas, ALastingPartitionBetweenServersStallsCallsOnlyOnce) {
  job.partition("server 0", "server 1");
  add_one().wait().value();
  for (int calls = 0; calls < 200; ++calls) {
    job.run_for(100ms);
    ASSERT_TRUE(succeeds(table.put(keys, expected, {100ms}).wait()));
  }
}

TEST_F(Replicas, AShardIsNotHandedToAServerThatAWorkerCannotReach) {
  job.partition("server 0", "worker 0");
  job.restart("server 0").value();
  job.run_for(3s);
  expect_every_row();
}

TEST_F(Replicas, ABackupThatIsCatchingUpIsNeverPromoted) {
  worker.save("/saved").wait().value();
  job.kill("server 0");
  job.expect("server 1", "server 2", [](const wire::Header& header) {
    return is_row_record(header) && header.record().sequence() == 0;
  });
  job.kill("server 1");

  Floats row(1);
  EXPECT_TRUE(fails(table.pull(Keys{0}, row).wait(), Code::data_lost, "load a checkpoint"));
  job.run_for(1s);
  EXPECT_TRUE(fails(table.pull(Keys{0}, row).wait(), Code::data_lost, "load a checkpoint"));
  EXPECT_EQ(pull(table, {1, 2}), (Floats{1, 2}));
  worker.load("/saved").value();
  expect_every_row();
}

TEST_F(Replicas, WithNoServerLeftCallsSaySoAndALoadWaitsForOne) {
  worker.save("/saved").wait().value();
  for (const char* server : {"server 0", "server 1", "server 2"}) job.kill(server);
  EXPECT_TRUE(fails(table.count().status(), Code::data_lost, "start a server"));
  job.run_for(1s);
  job.restart("server 1").value();
  worker.load("/saved").value();
  expect_every_row();
  job.restart("server 2").value();
  job.run_for(2s);
  expect_to_survive("server 1");
}

TEST_F(Replicas, AnAcceptedLossHasBackupsToo) {
  job.restart("server 0").value();
  job.restart("server 1").value();
  job.run_for(2s);
  worker.accept_loss().value();
  table.put(keys, expected).wait().value();
  expect_to_survive("server 0");
}

TEST_F(Replicas, AStepThatIsCutShortIsAppliedOnce) {
  const Table stepped = synchronous_table();
  stepped.update(keys, ones).wait().value();
  const Rpc step = worker.step();
  const auto is_of_step = [](const wire::Header& header) { return header.record().is_of_step(); };
  job.expect("server 0", "server 1", is_of_step);
  Harness::hold(job.expect("server 0", "server 1", is_of_step));
  job.run_for(1ms);
  job.kill("server 0");
  step.wait().value();
  EXPECT_EQ(pull(stepped, keys), Floats(keys.size(), -1));
}

TEST_F(Replicas, ASaveAndALoadOutliveADeathAtAnyMoment) {
  for (Harness::Duration delay = 100us; delay < 8ms; delay += 400us) {
    job.crash_after("server 0", delay);
    const Rpc save = worker.save("/saved", {.incremental = true});
    job.run_for(1s);
    job.restart("server 0").value();  // Only now is the folder's lock free.
    save.wait().value();
    job.run_for(2s);
    table.add(keys, ones).wait().value();
    job.crash_after("server 0", delay);
    worker.load("/saved").value();
    job.run_for(10ms);
    expect_to_survive("server 0");
  }
}

TEST_F(Replicas, RowsThatWereOnlyPulledStayRecent) {
  const Table cache =
      worker.table({.name = "cache", .dim = 1, .routing = ByModulo{}, .evict = LeastRecent{6}})
          .value();
  cache.put(Keys{0}, Floats{1}).wait().value();
  cache.put(Keys{3}, Floats{2}).wait().value();
  pull(cache, {0});
  job.run_for(200ms);
  job.kill("server 0");
  cache.put(Keys{6}, Floats{3}).wait().value();
  job.run_for(2s);
  job.kill("server 1");
  EXPECT_EQ(cache.count().value(), 2);
  EXPECT_EQ(pull(cache, {0}), Floats{1});
}

TEST_F(Replicas, APrimaryForTheSecondTimeCountsNoIdleStepTwice) {
  const Table idle =
      worker.table({.name = "idle", .dim = 1, .routing = ByModulo{}, .evict = Idle{.steps = 20}})
          .value();
  const auto write = [&](Key key) { idle.add(Keys{key}, Floats{1}).wait().value(); };
  for (int round = 0; round < 2; ++round) {
    for (int step = 0; step < 50; ++step) write(0);
    write(3);
    job.restart("server 0").value();
    write(0);
    job.run_for(2s);
    EXPECT_EQ(idle.count().value(), 2);
  }
}

TEST_F(Replicas, AReplacementWaitsUntilALateSchedulerHasGivenUpItsPredecessor) {
  job.restart("server 0").value();
  job.run_for(100ms);
  job.freeze("scheduler");
  job.run_for(700ms);
  job.thaw("scheduler");
  job.run_for(2s);
  EXPECT_FALSE(job.outcome("server 0").has_value());
}

TEST_F(Replicas, ANewCopyGetsTheStagedGradients) {
  const Table stepped = synchronous_table();
  stepped.update(keys, ones).wait().value();
  expect_to_survive("server 0");
  expect_to_survive("server 1");
  worker.step().wait().value();
  EXPECT_EQ(pull(stepped, keys), Floats(keys.size(), -1));
}

TEST_F(Replicas, ADrainThatLacksAServerSaysSo) {
  const Rpc drain = job.drain("server 0");
  job.expect("scheduler", "server 0", &wire::Header::has_send_rows);
  job.kill("server 1");
  EXPECT_TRUE(fails(drain.wait(), Code::timed_out, "too few for 2 replicas"));
  job.kill("server 2");
  expect_every_row();
}

TEST_F(Replicas, NoRowsMoveToAServerThatCannotHaveBackups) {
  const std::string added = job.add_server();
  for (const char* server : {"server 0", "server 1", "server 2"}) job.partition(added, server);
  const Harness::Duration end = job.now() + 8s;
  while (const auto message = job.step(end - job.now()))
    ASSERT_FALSE(message->header().has_seal_move());
}

TEST_F(Replicas, ATargetThatDiesJustBeforeOrAfterItTakesOverCostsNothing) {
  for (const auto request : {&wire::Header::has_expect_rows, &wire::Header::has_end_move}) {
    const std::string target = job.add_server();
    job.expect("scheduler", target, request);
    job.kill(target);
    add_one().wait().value();
    job.run_for(2s);
    expect_every_row();
  }
  expect_to_survive("server 0");
}

TEST_F(Replicas, ADrainKeepsAllCopiesOrIsRefused) {
  job.drain("server 1").wait().value();
  EXPECT_TRUE(fails(job.drain("server 2").wait(), Code::refused, "2 replicas need as many"));
  job.kill("server 2");
  expect_every_row();
}

struct ThreeReplicas : Replicas {
  ThreeReplicas() : Replicas(3) {}
};

TEST_F(ThreeReplicas, OneServersFailuresDoNotDelayAnothersNewCopy) {
  job.partition("server 1", "server 2");
  job.partition("server 0", "server 2");
  for (int seconds = 0; seconds < 30; ++seconds) {
    table.add(Keys{3}, Floats{0}).wait().value();
    job.run_for(1s);
  }
  job.partition("server 0", "server 1");
  table.add(Keys{3}, Floats{1}).wait().value();
  job.heal();
  job.run_for(3s);

  job.kill("server 0");
  job.kill("server 2");
  EXPECT_EQ(pull(table, {3}), Floats{4});
}

TEST_F(ThreeReplicas, TheNewPrimaryMayDieDuringTheFailover) {
  const Rpc write = add_one();
  job.expect("server 1", "server 2", is_row_record);
  job.kill("server 0");
  job.expect("scheduler", "worker 0", &wire::Header::has_new_primaries);
  job.run_for(500us);
  job.kill("server 1");
  write.wait().value();
  expect_every_row();
}

TEST(ReplicatedJob, ACustomOptimizerRunsOnceForEachUpdate) {
  float calls = 0;
  Extensions extensions;
  extensions.add_optimizer("counting", [&](const RowUpdate& update) { update.row[0] = ++calls; });
  TestJob job({.servers = 2, .settings = {.replicas = 2}, .extensions = extensions});
  const Table table = job.worker(0)
                          .table({.name = "t",
                                  .dim = 1,
                                  .optimizer = CustomOptimizer{"counting"},
                                  .routing = ByModulo{}})
                          .value();
  for (const char* server : {"server 0", "server 1", "server 0"}) {
    table.update(Keys{0}, Floats{0}).wait().value();
    job.restart(server).value();
    job.run_for(2s);
  }
  EXPECT_EQ(pull(table, {0}), Floats{3});
}

TEST(ReplicatedJob, AWorkerThatJoinsWhileAServerIsCutOffReachesItLater) {
  TestJob job({.servers = 2, .workers = 2, .settings = {.dead_after = 60s, .replicas = 2}});
  job.freeze("server 0");
  job.run_for(1s);
  job.restart("worker 1").value();
  job.run_for(15s);
  job.thaw("server 0");
  job.run_for(1s);
  const Table table = job.worker(1).table({.name = "t", .dim = 1}).value();
  EXPECT_TRUE(succeeds(table.put(first_keys(20), Floats(20), {2s}).wait()));
}

TEST(ReplicatedJob, NeedsAsManyServersAsReplicas) {
  EXPECT_TRUE(fails(start_scheduler(Settings{.servers = 2, .replicas = 3}).status(),
                    Code::invalid_argument, "3 replicas need as many servers"));
  EXPECT_NE(
      warnings_during([] {
        shardwire::join(Settings{.scheduler = "", .log_level = "warn", .replicas = 2}).value();
      }).find("`replicas` has no effect"),
      std::string::npos);
}

}  // namespace
}  // namespace shardwire
