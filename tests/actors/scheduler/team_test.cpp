#include "actors/testing/simulated_disk.hpp"
#include "storage/checkpoint/folder.hpp"
#include "tests/actors/job.hpp"
#include "tests/actors/warnings.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

struct TeamsTest : testing::Test {
  using Workers = std::deque<Worker>;

  explicit TeamsTest(Settings settings = {}) : scheduler_settings(std::move(settings)) {
    start_cluster();
  }

  void start_cluster() {
    scheduler.reset();
    server.reset();
    scheduler_settings.listen = address;
    scheduler = cluster.start_scheduler(scheduler_settings);
    server = cluster.start_server({.scheduler = address, .shards = 2});
  }

  std::shared_ptr<Session> apply(const std::string& team, int rank, int size,
                                 const std::string& name_space = "") {
    return cluster.start_worker({.scheduler = address,
                                 .workers = size,
                                 .rank = rank,
                                 .timeout = 20s,
                                 .log_level = log_level,
                                 .name_space = name_space,
                                 .team = team});
  }

  Workers form(const std::string& team, int size, const std::string& name_space = "") {
    std::vector<std::shared_ptr<Session>> sessions(size);
    for (int rank = size - 1; rank >= 0; --rank)
      sessions[rank] = apply(team, rank, size, name_space);
    Workers workers;
    for (const auto& session : sessions)
      workers.push_back(Cluster::finish_joining(session).value());
    return workers;
  }

  static Table open(const Worker& worker) {
    return worker
        .table({.name = "t",
                .dim = 1,
                .optimizer = Sgd{.lr = 1},
                .consistency = Consistency::synchronous})
        .value();
  }
  static Status stage(const Worker& worker) {
    return open(worker).update(Keys{0}, Floats{-1}).wait();
  }
  static float row(const Worker& worker) { return pull(open(worker), {0}).front(); }

  static Status for_each(const Workers& workers, const std::function<Rpc(const Worker&)>& start) {
    std::vector<Rpc> calls;
    for (const Worker& worker : workers) calls.push_back(start(worker));
    return wait_all(calls);
  }
  static Status step(const Workers& workers) {
    for (const Worker& worker : workers) stage(worker).value();
    return for_each(workers, [](const Worker& worker) { return worker.step(); });
  }

  std::string address = "sim://scheduler:1";
  std::string log_level = "off";
  std::shared_ptr<SimulatedDisk> disk = std::make_shared<SimulatedDisk>();
  Cluster cluster{Way::sim, 1, disk};
  Settings scheduler_settings;
  std::optional<Node> scheduler;
  std::optional<Node> server;
};

TEST_F(TeamsTest, TeamsInOneNamespaceHaveTheirOwnRanksBarriersAndCollectives) {
  const Worker client =
      Cluster::finish_joining(cluster.start_worker({.scheduler = address})).value();
  const Workers evaluators = form("eval", 2);
  Workers trainers = form("train", 3);
  EXPECT_EQ(trainers[2].rank(), 2);
  EXPECT_EQ(trainers[2].size(), 3);
  const Rpc waiting = evaluators[0].barrier("b");
  EXPECT_TRUE(
      succeeds(for_each(trainers, [](const Worker& worker) { return worker.barrier("b"); })));
  std::vector<Floats> sums{{1}, {2}, {4}};
  for_each(trainers, [&](const Worker& worker) {
    return worker.world().all_reduce(sums[worker.rank()]);
  }).value();
  EXPECT_EQ(sums[1], Floats{7});
  step(trainers).value();
  EXPECT_EQ(row(client), 3);

  EXPECT_TRUE(fails(trainers[0].step({1s}).wait(), Code::timed_out, "workers 1, 2 did not step"));
  trainers[1].abort("a bug");
  EXPECT_TRUE(
      fails(trainers[0].barrier("b").wait(), Code::unreachable, "worker 1 of team \"train\""));
  EXPECT_EQ(trainers[0].dead_nodes().value(), (std::vector<NodeId>{{Role::worker, 1}}));
  EXPECT_TRUE(evaluators[0].dead_nodes().value().empty());
  EXPECT_TRUE(succeeds(wait_all(std::vector{waiting, evaluators[1].barrier("b")})));
}

TEST_F(TeamsTest, ANewTeamFencesTheOldOneAndDropsItsUnfinishedStep) {
  Workers old = form("train", 3);
  step(old).value();
  const Table table = open(old[0]);
  stage(old[0]).value();
  stage(old[1]).value();
  old[1].close().value();
  const Rpc unfinished = old[0].step();

  const Workers next = form("train", 2);
  EXPECT_TRUE(fails(unfinished.wait(), Code::refused, "a new team \"train\" has replaced"));
  EXPECT_TRUE(fails(table.put(Keys{0}, Floats{9}).wait(), Code::refused, "a new team"));
  EXPECT_EQ(next[1].steps(), 1);
  step(next).value();
  EXPECT_EQ(row(next[0]), 5);
  EXPECT_EQ(next[1].steps(), 2);
}

TEST_F(TeamsTest, AnIncompleteTeamDisturbsNobodyAndNamesWhoIsMissing) {
  const Workers running = form("train", 2);
  const auto displaced = apply("train", 1, 3);
  cluster.simulation().run_for(1s);
  const auto lonely = apply("train", 1, 3);
  EXPECT_TRUE(fails(Cluster::finish_joining(displaced), Code::refused, "a later process"));
  EXPECT_TRUE(fails(Cluster::finish_joining(lonely), Code::timed_out, "workers 0, 2 of team"));
  EXPECT_TRUE(fails(Cluster::finish_joining(apply("train", 2, 2)), Code::refused, "no worker 2"));
  EXPECT_TRUE(succeeds(step(running)));
}

TEST_F(TeamsTest, TwoTeamsCannotStageUpdatesOfOneTableButCanInTheirOwnNamespaces) {
  const Workers first = form("a", 1);
  const Workers second = form("b", 1);
  const Workers apart = form("a", 2, "trial");
  stage(first[0]).value();
  EXPECT_TRUE(fails(stage(second[0]), Code::conflict, "another team"));
  second[0].step().wait().value();
  step(apart).value();
  EXPECT_EQ(row(first[0]), 0);
  first[0].step().wait().value();
  step(second).value();
  EXPECT_EQ(row(first[0]), 2);
}

TEST_F(TeamsTest, ANewTeamEitherResumesExactlyOrIsToldItsLag) {
  log_level = "warn";
  const Workers old = form("train", 1);
  step(old).value();
  EXPECT_THAT(warnings_during([&] { old[0].resume("/saves").value(); }),
              testing::HasSubstr("have taken 1 steps"));
  old[0].checkpoint("/saves", {.state = {{"dense", "weights"}}}).value();
  for (int i = 0; i < 2; ++i) step(old).value();

  const Workers next = form("train", 2);
  const Loaded kept = next[0].load("/saves", {.tables = TableChoice::none()}).value();
  EXPECT_EQ(std::tuple(kept.steps, kept.steps_behind, next[1].steps(), row(next[0])),
            std::tuple(1, 2, 3, 3));
  const Loaded exact = next[0].load("/saves").value();
  EXPECT_EQ(std::tuple(exact.steps, exact.steps_behind, next[1].steps(), row(next[0])),
            std::tuple(1, 0, 1, 1));

  const Workers other = form("other", 1);
  EXPECT_THAT(
      warnings_during([&] { other[0].load("/saves", {.tables = TableChoice::none()}).value(); }),
      testing::HasSubstr("only at step 0"));
}

TEST_F(TeamsTest, TheCountFollowsTheTrainedTablesWhoeverSavesOrLoadsThem) {
  const Worker client =
      Cluster::finish_joining(cluster.start_worker({.scheduler = address})).value();
  const Workers team = form("train", 1);
  client.table({.name = "frozen", .dim = 1}).value();
  step(team).value();
  client.save("/saves").wait().value();
  step(team).value();
  team[0].load("/saves", {.tables = {"frozen"}}).value();
  EXPECT_EQ(team[0].steps(), 2);
  client.load("/saves", {.tables = {"t"}}).value();
  EXPECT_EQ(std::tuple(team[0].steps(), row(team[0])), std::tuple(1, 1));
}

TEST_F(TeamsTest, AJobOfAFixedSizeRefusesATeam) {
  scheduler_settings.workers = 1;
  start_cluster();
  EXPECT_TRUE(
      fails(Cluster::finish_joining(apply("train", 0, 1)), Code::refused, "standing clusters"));
}

struct AutomaticSavesTest : TeamsTest {
  AutomaticSavesTest() : TeamsTest({.save_to = "/saves", .save_every = 10s, .save_keep = 2}) {}

  int generations(const std::string& folder) const {
    return read_manifest(*disk, folder).generations_size();
  }
};

TEST_F(AutomaticSavesTest, AColdStartLoadsEveryNamespaceAndATrainersCheckpointsStay) {
  {
    const Workers first = form("train", 1);
    const Workers second = form("train", 2, "trial");
    step(first).value();
    first[0].checkpoint("/saves", {.keep = 1}).value();
    for (int i = 0; i < 4; ++i) {
      step(first).value();
      step(second).value();
      cluster.simulation().run_for(11s);
    }
  }
  EXPECT_EQ(generations("/saves/automatic"), 2);
  start_cluster();
  const Workers first = form("train", 1);
  const Workers second = form("train", 1, "trial");
  EXPECT_EQ(std::tuple(first[0].steps(), row(first[0])), std::tuple(5, 5));
  EXPECT_EQ(std::tuple(second[0].steps(), row(second[0])), std::tuple(4, 8));
  EXPECT_EQ(first[0].resume("/saves").value().value().steps, 1);
  const Loaded own = second[0].load("/saves/automatic").value();
  EXPECT_EQ(std::tuple(own.steps, own.tables, row(second[0])),
            std::tuple(4, std::vector<std::string>{"t"}, 8));
}

TEST_F(AutomaticSavesTest, AStopSavesEveryAcknowledgedWriteAndEveryDrop) {
  const Workers workers = form("train", 1);
  const Table table = open(workers[0]);
  scheduler->stop();
  float acknowledged = 0;
  while (table.add(Keys{0}, Floats{1}).wait().ok()) ++acknowledged;
  scheduler->wait().value();
  start_cluster();
  const Workers next = form("train", 1);
  EXPECT_THAT(row(next[0]), testing::AnyOf(acknowledged, acknowledged + 1));

  open(next[0]).drop().value();
  scheduler->stop();
  scheduler->wait().value();
  start_cluster();
  EXPECT_TRUE(form("train", 1)[0].tables().value().empty());
}

TEST_F(AutomaticSavesTest, AnIdleClusterSavesNoMore) {
  step(form("train", 1)).value();
  cluster.simulation().run_for(30s);
  const auto files = disk->list("/saves/automatic");
  cluster.simulation().run_for(100s);
  EXPECT_EQ(disk->list("/saves/automatic"), files);
}

TEST_F(AutomaticSavesTest, TrainingGoesOnWhileSavesFail) {
  const Workers workers = form("train", 1);
  disk->fault = [] { return ENOSPC; };
  for (int i = 0; i < 3; ++i) {
    step(workers).value();
    cluster.simulation().run_for(11s);
  }
  EXPECT_EQ(generations("/saves/automatic"), 0);
  disk->fault = nullptr;
  cluster.simulation().run_for(6s);
  EXPECT_EQ(generations("/saves/automatic"), 1);
}

TEST_F(AutomaticSavesTest, WorkersAreKeptOutWhileTheCheckpointCannotBeLoaded) {
  step(form("train", 1)).value();
  cluster.simulation().run_for(11s);
  const Bytes manifest = disk->map("/saves/automatic/manifest");
  disk->create("/saves/automatic/manifest");
  start_cluster();
  EXPECT_TRUE(fails(Cluster::finish_joining(apply("train", 0, 1)), Code::timed_out, "is damaged"));
  disk->create("/saves/automatic/manifest")->append(manifest.span());
  EXPECT_EQ(row(form("train", 1)[0]), 1);
}

TEST_F(AutomaticSavesTest, RowsAreNotRolledBackUnderARunningTeam) {
  const Workers workers = form("train", 1);
  step(workers).value();
  cluster.simulation().run_for(11s);
  step(workers).value();
  const Table table = open(workers[0]);
  server.reset();
  server = cluster.start_server({.scheduler = address, .shards = 2});
  cluster.simulation().run_for(30s);
  EXPECT_TRUE(fails(table.count(), Code::data_lost));
  const Workers next = form("train", 1);
  EXPECT_EQ(std::tuple(next[0].steps(), row(next[0])), std::tuple(1, 1));
}

}  // namespace
}  // namespace shardwire
