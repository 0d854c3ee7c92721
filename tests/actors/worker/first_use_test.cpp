// A worker dials most shards of a large job only when it first calls them.
#include <shardwire/testing/gtest.hpp>

#include "tests/actors/job.hpp"
#include "tests/actors/warnings.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

// Worker 0 has dialed servers 0 to 3.
struct FirstUse : testing::Test {
  TestJob job{{.servers = 8, .workers = 1}};
  Table table = job.worker(0).table({.name = "t", .dim = 1}).value();
  Keys keys = first_keys(400);
  Floats ones = Floats(400, 1);
};

TEST_F(FirstUse, DialsTheShard) {
  const Rpc rpc = table.add(keys, ones);
  job.expect("worker 0", "server 7", &wire::Header::has_hello);
  rpc.wait().value();
  EXPECT_EQ(pull(table, keys), ones);
}

TEST_F(FirstUse, OutlastsALongPartition) {
  job.partition("worker 0", "server 7");
  const Rpc rpc = table.add(keys, ones);
  job.run_for(1min);
  EXPECT_FALSE(rpc.ready());
  job.heal();
  rpc.wait().value();
  EXPECT_EQ(pull(table, keys), ones);
}

TEST_F(FirstUse, OfADeadServerFailsByName) {
  job.kill("server 7");
  job.run_for(2s);
  EXPECT_TRUE(fails(table.add(keys, ones).wait(), Code::unreachable, "server 7"));
}

TEST_F(FirstUse, NeverReachesAnotherServerAtTheSameAddress) {
  job.block("scheduler", "worker 0");  // So the worker does not hear of the death.
  job.restart("server 7").value();
  job.run_for(2s);
  EXPECT_TRUE(fails(table.add(keys, ones).wait(), Code::unreachable, "another server"));
}

TEST_F(FirstUse, NorDoesAMirrorWhichDialsAtOnce) {
  const Mirror mirror = job.mirror("t").value();
  job.partition("scheduler", "mirror");
  job.restart("server 7").value();
  const Message refusal = job.expect("server 7", "mirror", &wire::Header::has_failure, 10s);
  EXPECT_THAT(refusal.header().failure().message(), testing::HasSubstr("another server"));
}

TEST(Joining, TakesNoMoreMessagesOfAWorkerWithMoreShards) {
  const auto of_workers = [](int servers) {
    const Traffic traffic = Harness({.servers = servers, .workers = 3}).traffic();
    return traffic.messages - traffic.scheduler_messages;
  };
  EXPECT_EQ(of_workers(40), of_workers(4));
}

TEST(Joining, SaysThatItStillWaits) {
  Cluster cluster(Way::sim);
  const Node scheduler = cluster.start_scheduler({.servers = 1, .workers = 1});
  const std::string log = warnings_during([&] {
    const auto session = cluster.start_worker(
        {.scheduler = scheduler.address(), .timeout = 1min, .log_level = "warn"});
    EXPECT_TRUE(fails(Cluster::finish_joining(session), Code::timed_out));
  });
  EXPECT_THAT(log, testing::HasSubstr("still waiting to join"));
}

}  // namespace
}  // namespace shardwire
