#include <sys/wait.h>

#include <csignal>
#include <deque>
#include <fstream>
#include <thread>

#include "tests/jobs/process.hpp"

namespace shardwire {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

void expect_nothing_left(const Process& job) {
  // Processes that were sent SIGKILL take a moment to go.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (!job.members().empty() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::yield();
  EXPECT_THAT(job.members(), IsEmpty());
}

TEST(Alone, TheProgramRunsAWholeJobWithNoSockets) {
  EXPECT_TRUE(exits("probe", 0, "rank 0 of 1 sees 8"));
  EXPECT_TRUE(exits("env SHARDWIRE_SHARDS=3 probe sockets", 0, "0 sockets"));
}

TEST(Alone, ExhaustedMemoryIsAnErrorThatLosesNothing) {
  Process probe("probe exhaust");
  EXPECT_EQ(probe.wait(), 0) << probe.output();
  EXPECT_THAT(probe.output(), HasSubstr("out_of_memory: put to table \"big\""));
  EXPECT_THAT(probe.output(), HasSubstr("out of memory for 1048576 slots"));
}

TEST(Launcher, PrefixesEachLineWithItsNode) {
  Process job("shardwire run --servers 2 --shards 2 --workers 3 --transport tcp -- probe");
  EXPECT_EQ(job.wait(), 0);
  for (const char* start : {"[worker 0] rank 0", "[worker 1] rank 1", "[worker 2] rank 2"}) {
    EXPECT_EQ(job.await(start), " of 3 sees 48");
  }
  EXPECT_EQ(std::ranges::count(job.output(), '\n'), 3) << job.output();
  expect_nothing_left(job);
}

TEST(Launcher, GivesWorkersTheVariablesOfTorchrunOverAnyThatItInherits) {
  Process job(
      "env RANK=7 WORLD_SIZE=9 MASTER_ADDR=elsewhere shardwire run --workers 2 -- sh -c "
      "'echo is $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR; exec probe'");
  EXPECT_EQ(job.wait(), 0);
  EXPECT_EQ(job.await("[worker 0] is "), "0 0 2 2 127.0.0.1");
  EXPECT_EQ(job.await("[worker 1] is "), "1 1 2 2 127.0.0.1");
  EXPECT_EQ(job.await("[worker 1] rank "), "1 of 2 sees 24");
}

TEST(Launcher, TwentyJobsRunSideBySide) {
  std::deque<Process> jobs;
  for (int i = 0; i < 20; ++i) jobs.emplace_back("shardwire run --workers 2 -- probe");
  for (Process& job : jobs) {
    EXPECT_EQ(job.wait(), 0);
    EXPECT_THAT(job.output(), HasSubstr("rank 1 of 2 sees 24"));
  }
}

TEST(Launcher, EndsWellWithWorkersThatNeverJoin) {
  EXPECT_TRUE(exits("shardwire run -- printf 'no newline'", 0, "[worker 0] no newline\n"));
}

TEST(Launcher, ReportsTheFirstCauseNotTheFirstExit) {
  Process job("shardwire run --servers 2 --workers 4 -- probe fail");
  EXPECT_EQ(job.wait(), 7);
  EXPECT_THAT(job.output(), HasSubstr("shardwire: worker 2 exited with status 7"));
  expect_nothing_left(job);
}

TEST(Launcher, DoesNotWaitForAWorkerThatEndedWithoutJoining) {
  EXPECT_TRUE(exits("shardwire run --workers 2 -- sh -c '[ $SHARDWIRE_RANK = 1 ] || probe'", 1,
                    "worker 1 ended without joining"));
}

TEST(Launcher, KillsWorkersThatMadeTheirOwnProcessGroup) {
  Process job("shardwire run -- timeout 600 probe hang");
  job.await("running");
  kill(job.pid(), SIGKILL);
  EXPECT_EQ(job.wait(), 128 + SIGKILL);
  expect_nothing_left(job);
}

TEST(Launcher, CanBeStoppedWhileNobodyReadsItsOutput) {
  Process job("shardwire run -- yes");
  job.await("[worker 0] y");
  kill(job.pid(), SIGTERM);
  expect_nothing_left(job);
}

TEST(Launcher, NamesAFrozenNode) {
  Process job("shardwire run --dead-after 2 -- probe hang");
  job.await("running");
  kill(job.members("/shardwire server").at(0), SIGSTOP);
  EXPECT_EQ(job.wait(), 1);
  EXPECT_THAT(job.output(), HasSubstr("shardwire: server 0 stopped answering"));
  expect_nothing_left(job);
}

TEST(Launcher, SuspendsTheWholeJobOnCtrlZ) {
  Process job("shardwire run -- probe hang");
  job.await("running");
  const auto await_server = [server = job.members("/shardwire server").at(0)](bool stopped) {
    for (std::string stat; stat.empty() || (stat.find(") T ") != std::string::npos) != stopped;) {
      std::getline(std::ifstream("/proc/" + std::to_string(server) + "/stat"), stat);
    }
  };
  kill(job.pid(), SIGTSTP);
  await_server(true);
  waitpid(job.pid(), nullptr, WUNTRACED);
  kill(job.pid(), SIGCONT);
  await_server(false);
  kill(job.pid(), SIGINT);
  EXPECT_EQ(job.wait(), 128 + SIGINT);
}

TEST(Launcher, OutlivesAHangUpUnderNohup) {
  EXPECT_TRUE(exits("nohup shardwire run -- sh -c 'kill -HUP $PPID; probe'", 0, "sees 8"));
}

/// Workers that ignore SIGTERM, each behind a shell.
struct RunningJob : testing::Test {
  void SetUp() override {
    job.await("[worker 0] running");
    job.await("[worker 1] running");
  }
  void TearDown() override { expect_nothing_left(job); }

  Process job{"shardwire run --workers 2 -- sh -c 'probe hang; exit $?'"};
};

TEST_F(RunningJob, StopsOnCtrlC) {
  kill(job.pid(), SIGINT);
  EXPECT_EQ(job.wait(), 128 + SIGINT);
  EXPECT_THAT(job.output(), HasSubstr("interrupted"));
}

TEST_F(RunningJob, StopsWhenTheLauncherIsKilled) {
  kill(job.pid(), SIGKILL);
  EXPECT_EQ(job.wait(), 128 + SIGKILL);
}

TEST_F(RunningJob, StopsWhenAServerIsKilled) {
  kill(job.members("/shardwire server").at(0), SIGKILL);
  EXPECT_EQ(job.wait(), 128 + SIGKILL);
  EXPECT_THAT(job.output(), HasSubstr("shardwire: server 0 ended on signal 9"));
}

TEST(Command, BadInputIsNamed) {
  EXPECT_TRUE(exits("shardwire", 2, "Usage"));
  EXPECT_TRUE(exits("shardwire walk", 2, "walk"));
  EXPECT_TRUE(exits("shardwire run --worker 2 -- probe", 2, "--worker"));
  EXPECT_TRUE(exits("shardwire run --workers 0 -- probe", 2, "--workers"));
  EXPECT_TRUE(exits("shardwire run --transport pigeon -- probe", 2, "--transport: \"pigeon\""));
  EXPECT_TRUE(exits("shardwire run -- no-such-program", 1, "\"no-such-program\": No such file"));
  EXPECT_TRUE(exits("shardwire server", 1, "--scheduler"));
  EXPECT_TRUE(exits("env SHARDWIRE_SHARDS=many probe", 1, "SHARDWIRE_SHARDS"));
}

}  // namespace
}  // namespace shardwire
