// Jobs whose processes get a launcher's variables.
#include <fmt/core.h>

#include "tests/jobs/process.hpp"
#include "tests/jobs/reserved_port.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using testing::HasSubstr;
using testing::Not;

/// The start of a command that runs as one of torchrun's two ranks on this host.
std::string torchrun_rank(int rank) {
  return fmt::format(
      "env RANK={0} LOCAL_RANK={0} WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 SHARDWIRE_TIMEOUT=20 ", rank);
}

void expect_ends_with(Process& process, const std::string& text) {
  EXPECT_EQ(process.wait(), 0) << process.output();
  EXPECT_THAT(process.output(), HasSubstr(text));
}

TEST(Launched, TheRanksOfEachMpiexecFormAJobOfTheirOwn) {
  // The variables are the same for both jobs. Each has a parent of this name.
  const Scratch scratch;
  const std::string proxy = scratch / "hydra_pmi_proxy";
  std::filesystem::create_symlink("/bin/sh", proxy);
  const auto mpiexec = [&](const std::string& program) {
    return fmt::format(
        "env PMI_SIZE=2 MPI_LOCALNRANKS=2 SHARDWIRE_TIMEOUT=20 {} -c "
        "'for i in 0 1; do PMI_RANK=$i MPI_LOCALRANKID=$i {} & done; wait'",
        proxy, program);
  };
  Process first(mpiexec("probe hang"));
  first.await("running");
  Process second(mpiexec("probe"));
  expect_ends_with(second, "rank 0 of 2 sees 24");
  EXPECT_THAT(second.output(), HasSubstr("rank 1 of 2 sees 24"));
}

TEST(Launched, AWorkerWhoseRankIsNotTheLaunchersIsWarned) {
  Process scheduler("shardwire scheduler");
  const std::string address = scheduler.await("listening on ");
  const Process server("shardwire server --scheduler " + address);
  const std::string client = "SHARDWIRE_SCHEDULER=" + address + " probe ";
  const Process idle("env " + client + "idle");
  scheduler.await("worker 0 joined");

  Process surprised(torchrun_rank(0) + client + "sockets");
  expect_ends_with(surprised, "the launcher's rank 0 is worker 1, because a standing cluster");
  EXPECT_THAT(surprised.output(), HasSubstr("SHARDWIRE_TEAM"));
  for (const std::string& start : {torchrun_rank(1), torchrun_rank(0) + "SHARDWIRE_RANK=5 "}) {
    Process content(start + client + "sockets");
    expect_ends_with(content, "sockets");
    EXPECT_THAT(content.output(), Not(HasSubstr("warning")));
  }
}

TEST(Launched, AOneHostJobAdmitsItsUsersServersInAnyOrder) {
  const ReservedPort port;
  const std::string server =
      "shardwire server --shards 2 --timeout 20 --scheduler " + port.address();
  const std::string worker = "SHARDWIRE_SERVERS=2 SHARDWIRE_PORT=" + port.number() + " probe";
  Process early(server);
  early.await("listening on");
  Process first(torchrun_rank(0) + worker);
  early.await("joined as server");
  Process late(server);
  // A worker that is started by hand is admitted too.
  Process second("env SHARDWIRE_SCHEDULER=" + port.address() + " probe");
  expect_ends_with(first, "rank 0 of 2 sees 24");
  expect_ends_with(second, "rank 1 of 2 sees 24");
  for (Process* node : {&early, &late}) EXPECT_EQ(node->wait(), 0) << node->output();
}

}  // namespace
}  // namespace shardwire
