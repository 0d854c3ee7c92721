#include <shardwire/testing/gtest.hpp>

#include <random>

#include "actors/testing/simulated_disk.hpp"
#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

const TableDefinition stepped_counter{.name = "t",
                                      .dim = 1,
                                      .optimizer = Sgd{.lr = 1},
                                      .routing = ByModulo{},
                                      .consistency = Consistency::synchronous};

/// A job of a fixed size, whose scheduler has a state folder.
struct SchedulerRestart : testing::Test {
  std::vector<Rpc> start_step() {
    std::vector<Rpc> calls;
    for (int rank = 0; rank < 2; ++rank) {
      calls.push_back(job.worker(rank).table(stepped_counter).value().update(keys, minus_ones));
      calls.push_back(job.worker(rank).step());
    }
    return calls;
  }

  TestJob job{{.servers = 2,
               .workers = 2,
               .settings = {.partitions = 8, .timeout = 100s, .state_dir = "/state"}}};
  Keys keys = first_keys(8);
  Floats minus_ones = Floats(8, -1);
  Table table = job.worker(0).table(stepped_counter).value();
};

TEST_F(SchedulerRestart, TableCallsGoOnWithoutItAndOthersWaitUpToTheirDeadlines) {
  job.kill("scheduler");
  const Rpc waiting = job.worker(0).barrier("b");
  job.run_for(60s);
  table.put(keys, minus_ones).wait().value();
  EXPECT_EQ(pull(table, keys), minus_ones);
  EXPECT_TRUE(fails(job.worker(1).tables({1s}), Code::timed_out, "could not reach the scheduler"));

  job.restart("scheduler").value();
  const Harness::Duration restarted = job.now();
  EXPECT_TRUE(succeeds(wait_all(std::vector{waiting, job.worker(1).barrier("b")})));
  EXPECT_LT(job.now() - restarted, 200ms);
}

TEST_F(SchedulerRestart, AStepIsAppliedOnceWhicheverMessageTheSchedulerDiesAt) {
  for (int messages = 0; messages < 24; ++messages) {
    const std::vector<Rpc> calls = start_step();
    for (int i = 0; i < messages; ++i) job.step(10ms);
    job.restart("scheduler").value();
    wait_all(calls).value();
    ASSERT_EQ(pull(table, keys), Floats(8, 2 * static_cast<float>(messages + 1)));
    ASSERT_EQ(job.worker(1).steps(), messages + 1);
  }
}

TEST_F(SchedulerRestart, AnInterruptedEndIsFinishedAndTheNextJobStartsAfresh) {
  job.worker(0).close().value();
  job.restart("scheduler").value();
  job.restart_after("scheduler", 1500us);
  job.worker(1).close().value();
  job.run_for(20s);
  for (const char* node : {"scheduler", "server 0", "server 1"}) {
    EXPECT_TRUE(succeeds(job.outcome(node).value_or(Status(Code::pending, node))));
    job.restart(node).value();
  }
  job.run_for(20s);
  EXPECT_FALSE(job.outcome("scheduler"));
  EXPECT_FALSE(job.outcome("server 0"));
}

TEST_F(SchedulerRestart, AWorkerThatDiedMeanwhileIsDeclaredDeadAndCanBeReplaced) {
  job.kill("scheduler");
  job.kill("worker 1");
  job.restart("scheduler").value();
  EXPECT_TRUE(fails(job.worker(0).step().wait(), Code::unreachable, "worker 1 did not come back"));
  job.restart("worker 1").value();
  EXPECT_TRUE(succeeds(wait_all(start_step())));
}

TEST_F(SchedulerRestart, WorkersThatDieTogetherAreBothDeclaredDeadWhereverItIsKilled) {
  for (int round = 0; round < 40; ++round) {
    job.kill("worker 0");
    job.kill("worker 1");
    job.restart_after("scheduler", 750ms + (100us * round));
    ASSERT_TRUE(succeeds(job.restart("worker 0"))) << round;
    ASSERT_TRUE(succeeds(job.restart("worker 1"))) << round;
    job.run_for(1s);
  }
}

TEST_F(SchedulerRestart, AServerThatIsSlowToComeBackKeepsItsRows) {
  table.put(keys, minus_ones).wait().value();
  job.partition("server 1", "scheduler");
  job.restart("scheduler").value();
  job.run_for(60s);
  job.heal();
  wait_all(start_step()).value();
  EXPECT_EQ(pull(table, keys), Floats(8, 1));
}

TEST_F(SchedulerRestart, ANodeThatWasDeclaredDeadStaysOut) {
  job.partition("server 1", "scheduler");
  job.run_for(12s);
  job.restart("scheduler").value();
  job.heal();
  job.run_for(12s);
  EXPECT_TRUE(fails(job.outcome("server 1").value_or(Status()), Code::refused, "declared dead"));
}

/// A standing cluster with one trained row, on a disk that the test controls.
struct StateFolder : testing::Test {
  StateFolder() { step().value(); }

  Node start(const std::string& folder = "/state") {
    return cluster.start_scheduler({.listen = address, .state_dir = folder});
  }
  Status step() const {
    const Floats gradient{-1};
    return wait_all(std::vector{table.update(Keys{0}, gradient), worker.step()});
  }
  void expect_refusal(const std::string& folder, std::string_view text) {
    scheduler.reset();
    scheduler = start(folder);
    EXPECT_TRUE(fails(scheduler->wait(), Code::conflict, text));
    cluster.simulation().run_for(30s);
    EXPECT_FALSE(server.ended());
    EXPECT_EQ(pull(table, {0}), Floats{static_cast<float>(worker.steps())});
    scheduler.reset();
  }

  std::string address = "sim://scheduler:1";
  std::shared_ptr<SimulatedDisk> disk = std::make_shared<SimulatedDisk>();
  Cluster cluster{Way::sim, 1, disk};
  std::optional<Node> scheduler = start();
  Node server = cluster.start_server({.scheduler = address});
  Worker worker =
      Cluster::finish_joining(cluster.start_worker({.scheduler = address, .team = "a"})).value();
  Table table = worker.table(stepped_counter).value();
};

TEST_F(StateFolder, ASecondSchedulerIsKeptOut) {
  EXPECT_TRUE(
      fails(status_of_running([&] { start(); }), Code::busy, "another scheduler is running"));
  EXPECT_TRUE(succeeds(step()));
}

TEST_F(StateFolder, AnEmptyOneIsRefusedAndTheServersWaitForTheRightOne) {
  expect_refusal("/empty", "empty or another job's");
  scheduler = start();
  EXPECT_TRUE(succeeds(step()));
  EXPECT_EQ(pull(table, {0}), Floats{2});
}

TEST_F(StateFolder, AnOldCopyIsRefusedEveryTime) {
  disk->create("/old/journal")->append(disk->map("/state/journal").span());
  step().value();
  for (int attempt = 0; attempt < 2; ++attempt) expect_refusal("/old", "older than");
  scheduler = start();
  EXPECT_TRUE(succeeds(step()));
}

TEST_F(StateFolder, AnOldCopyThatHasRunAloneStillDoesNotDismissALaterServer) {
  disk->create("/old/journal")->append(disk->map("/state/journal").span());
  const Node later = cluster.start_server({.scheduler = address, .add = true});
  cluster.simulation().run_for(5s);
  scheduler.reset();
  for (int run = 0; run < 2; ++run) {
    const Node elsewhere = cluster.start_scheduler(
        {.listen = "sim://elsewhere:9", .timeout = 1s, .state_dir = "/old"});
    cluster.simulation().run_for(5s);
  }
  expect_refusal("/old", "older than");
  EXPECT_FALSE(later.ended());
}

TEST_F(StateFolder, ADamagedOneOrOneOfAnotherShapeIsRefusedAtOnce) {
  scheduler.reset();
  const Status reshaped = status_of_running(
      [&] { cluster.start_scheduler({.listen = address, .servers = 2, .state_dir = "/state"}); });
  EXPECT_TRUE(fails(reshaped, Code::conflict, "--servers 1"));
  disk->create("/damaged/journal")->append(disk->map("/state/journal").span().subspan(1));
  EXPECT_TRUE(
      fails(status_of_running([&] { start("/damaged"); }), Code::damaged, "/damaged/journal"));
  scheduler = start();
  EXPECT_TRUE(succeeds(step()));
}

TEST_F(StateFolder, TheJobSurvivesAFailureAndAPowerCutAtEachWrite) {
  std::mt19937_64 random(1);
  int failures = 0;
  for (int round = 0; round < 40; ++round) {
    disk->fault = [left = round % 10]() mutable { return left-- <= 0 ? ENOSPC : 0; };
    const Floats gradient{-1};
    const std::vector calls{table.update(Keys{0}, gradient), worker.step()};
    cluster.simulation().run_for(300ms);
    disk->fault = nullptr;
    if (scheduler->ended()) {
      EXPECT_THAT(scheduler->wait().message(),
                  testing::HasSubstr("cannot write the scheduler's state"));
      ++failures;
    }
    scheduler.reset();
    const Bytes left = disk->after_power_cut(std::ref(random))->map("/state/journal");
    disk->create("/state/journal")->append(left.span());
    scheduler = start();
    wait_all(calls).value();
    ASSERT_EQ(pull(table, {0}), Floats{static_cast<float>(round + 2)});
  }
  EXPECT_GE(failures, 16);
}

}  // namespace
}  // namespace shardwire
