// Pulls whose replies are lost, and whose rows then both move and get another primary.
#include <shardwire/testing/gtest.hpp>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

// Server 0 is the home of keys 0, 3 and 6. It gets the worker's calls, but cannot answer them.
struct ResentPull : testing::Test {
  ResentPull() {
    table.put(Keys{0, 3}, Floats{10, 13}).wait().value();
    job.block("server 0", "worker 0");
  }

  /// Moves server 0's rows, and returns the message that tells the worker.
  Message move_rows() {
    (void)job.drain("server 0");
    return job.expect("scheduler", "worker 0", &wire::Header::has_new_roster);
  }

  /// Returns when the worker asks the rows' new owner to read them again.
  void move_and_fail_over() {
    job.run_for(10ms);
    move_rows();
    job.kill("server 0");
    job.expect(
        "worker 0", "server 1", [](const wire::Header& header) { return header.batch().rereads(); },
        5s);
  }

  TestJob job{{.servers = 3, .settings = {.partitions = 3, .replicas = 2}}};
  Table table = job.worker(0).table({.name = "t", .dim = 1, .routing = ByModulo{}}).value();
  Floats rows{-1, -1};
  std::array<std::uint8_t, 2> found{9, 9};
};

TEST_F(ResentPull, RevivesNoRowAndReportsWhatIsThereNow) {
  const std::array rpcs{table.pull(Keys{0, 3}, rows, {.found = found}), table.erase(Keys{0})};
  move_and_fail_over();
  EXPECT_TRUE(succeeds(wait_all(rpcs)));
  EXPECT_EQ(table.count().value(), 1);
  EXPECT_THAT(rows, ElementsAre(0, 13));
  EXPECT_THAT(found, ElementsAre(0, 1));
}

TEST_F(ResentPull, StillReportsThatItCreatedARow) {
  const Rpc rpc = table.pull(Keys{3, 6}, rows, {.found = found});
  move_and_fail_over();
  EXPECT_TRUE(succeeds(rpc.wait()));
  EXPECT_EQ(table.count().value(), 3);
  EXPECT_THAT(rows, ElementsAre(13, 0));
  EXPECT_THAT(found, ElementsAre(1, 0));
}

TEST_F(ResentPull, CreatesItsRowsIfItAndALaterWriteWereBothMisrouted) {
  const Message new_roster = move_rows();
  TestJob::hold(new_roster);
  const std::array rpcs{table.pull(Keys{3, 6}, rows, {.found = found}), table.erase(Keys{0})};
  job.run_for(10ms);
  job.kill("server 0");
  job.release(new_roster);
  EXPECT_TRUE(succeeds(wait_all(rpcs)));
  EXPECT_EQ(table.count().value(), 2);
  EXPECT_THAT(found, ElementsAre(1, 0));
}

}  // namespace
}  // namespace shardwire
