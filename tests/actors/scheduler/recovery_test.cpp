#include <shardwire/testing/gtest.hpp>

#include "actors/worker/session.hpp"
#include "tests/actors/training.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

struct Replacement : testing::Test {
  Replacement() {
    train(job.worker(0), 0, 3);
    job.worker(0).save("/ckpt").wait().value();
    train(job.worker(0), 3, 4);
  }

  Status try_pull(int rank) {
    Floats rows(keys.size() * 3);
    return adam.at(rank).pull(keys, rows, {.create = false}).wait();
  }

  TestJob job{{.servers = 3, .workers = 2, .settings = {.shards = 2, .partitions = 12}}};
  std::array<Table, 2> adam{job.worker(0).table(training_tables()[1]).value(),
                            job.worker(1).table(training_tables()[1]).value()};
  Keys keys = first_keys(100);
};

TEST_F(Replacement, GivesDataLostUntilACheckpointIsLoadedAndTheJobEndsWell) {
  job.kill("server 1");
  EXPECT_TRUE(fails(try_pull(0), Code::unreachable, "server 1"));
  job.run_for(1s);
  EXPECT_TRUE(fails(job.worker(0).save("/ckpt").wait(), Code::unreachable, "server 1"));
  job.restart("server 1").value();
  job.run_for(1s);
  EXPECT_THAT(job.worker(1).dead_nodes().value(), testing::IsEmpty());
  EXPECT_TRUE(fails(try_pull(1), Code::data_lost, "server 1"));
  EXPECT_TRUE(fails(adam[0].count(), Code::data_lost));
  EXPECT_TRUE(fails(job.worker(0).save("/ckpt").wait(), Code::data_lost, "server 1"));

  EXPECT_EQ(job.worker(1).load("/ckpt").value().generation, 1);
  train(job.worker(0), 3, 6);
  EXPECT_EQ(contents_of(job.worker(1)), unbroken_run(6));
  for (const int rank : {0, 1}) job.worker(rank).close().value();
  job.run_for(1s);
  EXPECT_TRUE(succeeds(job.outcome("scheduler").value()));
}

TEST_F(Replacement, StartsAfreshOnceTheLossIsAccepted) {
  const std::uint64_t rows = adam[0].count().value();
  job.restart("server 0").value();
  job.run_for(1s);
  job.worker(1).accept_loss().value();
  EXPECT_TRUE(succeeds(try_pull(0)));
  EXPECT_THAT(adam[0].count().value(), testing::AllOf(testing::Gt(0), testing::Lt(rows)));

  const Contents survivors = contents_of(job.worker(0));
  job.worker(0).save("/ckpt", {.incremental = true}).wait().value();
  job.worker(0).load("/ckpt").value();
  EXPECT_EQ(contents_of(job.worker(0)), survivors);
}

TEST_F(Replacement, ATableThatWasNotSavedStaysLost) {
  const Table late = job.worker(0).table({.name = "late", .dim = 1}).value();
  job.restart("server 2").value();
  job.worker(0).load("/ckpt").value();  // Even though the death has not been noticed yet.
  EXPECT_TRUE(succeeds(try_pull(1)));
  EXPECT_TRUE(fails(late.count(), Code::data_lost));
  late.clear().wait().value();
  EXPECT_EQ(late.count().value(), 0);
}

TEST_F(Replacement, ALoadWaitsForItOrNamesTheDeadServer) {
  job.kill("server 1");
  const Status late = job.worker(0).load("/ckpt", {.timeout = 5s}).status();
  EXPECT_TRUE(fails(late, Code::timed_out, "no server replaced"));
  EXPECT_TRUE(fails(late, Code::timed_out, "server 1"));
}

TEST_F(Replacement, ServersMayDieAtAnyMomentOfASaveOrARecovery) {
  for (int messages = 0; messages < 60; messages += 3) {
    const Rpc save = job.worker(0).save("/ckpt", {.incremental = true});
    for (int seen = 0; seen < messages; ++seen) job.step(5ms);
    job.restart(fmt::format("server {}", messages % 2)).value();
    job.run_for(750ms);
    for (int seen = 0; seen < messages; ++seen) job.step(5ms);
    job.restart(fmt::format("server {}", messages % 4 == 0 ? 0 : 2)).value();
    const Status saved = save.wait();
    const Loaded loaded = job.worker(1).load("/ckpt").value();
    EXPECT_TRUE(!saved.ok() || loaded.generation > 1);
    ASSERT_EQ(contents_of(job.worker(0)), unbroken_run(loaded.generation == 1 ? 3 : 4));
    if (loaded.generation == 1) train(job.worker(0), 3, 4);
  }
}

TEST(ReplacementWorker, WaitsForTheServerThatDiedWithIt) {
  Cluster cluster(Way::sim);
  const Node scheduler = cluster.start_scheduler({.servers = 1, .workers = 2});
  const Settings settings{.scheduler = scheduler.address()};
  std::optional<Node> server = cluster.start_server(settings);
  const auto victim = cluster.start_worker(settings);
  const Worker survivor = Cluster::finish_joining(cluster.start_worker(settings)).value();
  victim->shut();
  server.reset();
  cluster.simulation().run_for(2s);
  EXPECT_TRUE(fails(Cluster::finish_joining(
                        cluster.start_worker({.scheduler = settings.scheduler, .timeout = 2s})),
                    Code::timed_out, "server 0 did not join"));
  const auto replacement = cluster.start_worker(settings);
  cluster.simulation().run_for(2s);
  server = cluster.start_server(settings);
  EXPECT_TRUE(succeeds(Cluster::finish_joining(replacement)));
}

TEST(ReplacementServer, IsRefusedIfItCannotDoWhatTheDeadOneDid) {
  const Scratch scratch;
  Job job({.servers = 2, .settings = {.shards = 2, .data_dir = scratch / "data"}});
  const Table table = job.table({.name = "t", .dim = 1, .storage = Storage::files});
  const auto start = [&](int shards, const std::string& data_dir) {
    return job.cluster.start_server(
        {.scheduler = job.scheduler->address(), .shards = shards, .data_dir = data_dir});
  };
  EXPECT_TRUE(fails(start(2, "").wait(), Code::refused, "has started without"));
  job.servers.pop_back();
  EXPECT_TRUE(fails(start(3, "").wait(), Code::refused, "server 1 had 2 shards"));
  EXPECT_TRUE(fails(start(2, "").wait(), Code::refused, "--data-dir"));
  job.servers.push_back(start(2, scratch / "data"));
  job.worker().accept_loss().value();
  EXPECT_EQ(pull(table, first_keys(50)), Floats(50));
}

}  // namespace
}  // namespace shardwire
