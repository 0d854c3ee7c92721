// Jobs whose nodes are started one by one, as on several hosts.
#include <csignal>

#include "tests/jobs/process.hpp"
#include "tests/jobs/reserved_port.hpp"

namespace shardwire {
namespace {

TEST(ByHand, TheSchedulerMayComeLastAndAllEndWithTheWorkers) {
  const ReservedPort port;
  Process worker("env SHARDWIRE_TOKEN=secret SHARDWIRE_SCHEDULER=" + port.address() + " probe");
  Process server("shardwire server --shards 2 --token secret --scheduler " + port.address());
  server.await("listening on");
  Process scheduler("shardwire scheduler --servers 1 --workers 1 --token secret --listen " +
                    port.address());
  for (Process* node : {&worker, &server, &scheduler}) EXPECT_EQ(node->wait(), 0) << node->output();
  EXPECT_EQ(worker.output(), "rank 0 of 1 sees 8\n");
}

TEST(ByHand, OneProgramPlaysEachRoleOfAPsLiteScript) {
  const ReservedPort port;
  const std::string env =
      "env DMLC_NUM_WORKER=2 DMLC_NUM_SERVER=1 DMLC_INTERFACE=lo DMLC_PS_ROOT_URI=127.0.0.1 "
      "DMLC_PS_ROOT_PORT=" +
      port.number() + " DMLC_ROLE=";
  Process scheduler(env + "scheduler probe");
  Process server(env + "server shardwire server");
  Process first(env + "worker probe");
  EXPECT_TRUE(exits(env + "worker probe", 0, "of 2 sees 24"));
  EXPECT_EQ(first.wait(), 0) << first.output();
  EXPECT_EQ(server.wait(), 0) << server.output();
  scheduler.await("made this process the scheduler, and its job has ended well");
}

TEST(ByHand, ASchedulerThatNeverComesIsNamed) {
  const ReservedPort port;
  const std::string error = "could not reach the scheduler at " + port.address();
  EXPECT_TRUE(exits("shardwire server --timeout 0.2 --scheduler " + port.address(), 1, error));
  EXPECT_TRUE(exits("env SHARDWIRE_TIMEOUT=0.2 SHARDWIRE_SCHEDULER=" + port.address() + " probe", 1,
                    error));
}

TEST(ByHand, AStandingClusterRefusesStrangersAndStopsOnASignal) {
  Process scheduler("shardwire scheduler --token secret");
  const std::string address = scheduler.await("listening on ");
  Process server("shardwire server --token secret --scheduler " + address);
  server.await("joined as server 0");
  EXPECT_TRUE(exits("env SHARDWIRE_SCHEDULER=" + address + " probe", 1, "tokens do not match"));
  EXPECT_TRUE(
      exits("shardwire scheduler --listen " + address, 1, address + ": Address already in use"));
  kill(scheduler.pid(), SIGTERM);
  EXPECT_EQ(scheduler.wait(), 0);
  EXPECT_EQ(server.wait(), 0);
}

}  // namespace
}  // namespace shardwire
