// Jobs under a low `ulimit -n`.
#include <deque>

#include "tests/jobs/process.hpp"

namespace shardwire {
namespace {

using testing::HasSubstr;

/// With `-n` it lowers the hard limit too, and with `-Sn` only the soft one.
std::string under_limit(const std::string& limit, const std::string& command) {
  return "sh -c 'ulimit " + limit + "; exec " + command + "'";
}

TEST(Descriptors, OurLauncherRaisesTheSoftLimit) {
  EXPECT_TRUE(exits(under_limit("-Sn 32", "shardwire run --timeout 20 --workers 12 -- probe"), 0,
                    "rank 11 of 12 sees 624"));
}

TEST(Descriptors, OurLauncherNamesAHardLimitThatIsTooLow) {
  EXPECT_TRUE(exits(under_limit("-n 32", "shardwire run --workers 20 -- true"), 1, "`ulimit -n`"));
}

TEST(Descriptors, ASchedulerThatRunsOutSaysSo) {
  Process scheduler(under_limit("-n 16", "shardwire scheduler --servers 0 --workers 20"));
  const std::string address = scheduler.await("listening on ");
  const std::string worker = "env SHARDWIRE_SCHEDULER=" + address + " SHARDWIRE_TIMEOUT=";
  Process first(worker + "3 probe");
  scheduler.await("worker 0 joined");
  std::deque<Process> workers;
  for (int i = 0; i < 16; ++i) workers.emplace_back(worker + "60 probe");
  EXPECT_THAT(scheduler.await("cannot accept more links at " + address),
              HasSubstr("its 16 file descriptors, so raise `ulimit -n`"));
  EXPECT_THAT(first.await("did not join in time"), HasSubstr("`ulimit -n`"));
}

TEST(Descriptors, AServerThatRunsOutSaysSo) {
  Process scheduler("shardwire scheduler");
  const std::string address = scheduler.await("listening on ");
  Process server(under_limit("-n 20", "shardwire server --transport shm --scheduler " + address));
  server.await("joined as server");
  std::deque<Process> workers;
  for (int i = 0; i < 16; ++i)
    workers.emplace_back("env SHARDWIRE_SCHEDULER=" + address + " probe idle");
  EXPECT_THAT(server.await("cannot accept more shared-memory links"), HasSubstr("`ulimit -n`"));
}

TEST(Descriptors, AWorkerThatRunsOutSaysSo) {
  Process scheduler("shardwire scheduler");
  const std::string address = scheduler.await("listening on ");
  Process server("shardwire server --shards 16 --scheduler " + address);
  server.await("joined as server");
  const std::string worker = "env SHARDWIRE_TIMEOUT=2 SHARDWIRE_SCHEDULER=" + address + " probe";
  for (const std::string transport : {"tcp", "shm"}) {
    Process starved("env SHARDWIRE_TRANSPORT=" + transport + " " + under_limit("-n 16", worker));
    EXPECT_EQ(starved.wait(), 1);
    EXPECT_THAT(starved.await("could not"), HasSubstr("raise `ulimit -n`"));
  }
}

}  // namespace
}  // namespace shardwire
