#include <nlohmann/json.hpp>

#include "tests/jobs/process.hpp"

namespace shardwire {
namespace {

const char* const quick = " --rows 8192 --dim 8 --pairs 1 --turn 0.001";

TEST(Bench, GivesEveryWorkloadBesideItsBaselineAsJson) {
  Process bench(std::string("shardwire bench --way tcp shm embedded crowd --json 2>/dev/null") +
                quick);
  ASSERT_EQ(bench.wait(), 0);
  const auto report = nlohmann::json::parse(bench.output());
  EXPECT_EQ(report.at("calls").size(), 29);
  EXPECT_EQ(report.at("growth").size(), 3);
  for (const auto& call : report.at("calls")) {
    EXPECT_GT(call.at("shardwire").at("median_us"), 0);
    EXPECT_GT(call.at("baseline").at("median_us"), 0);
  }
}

TEST(Bench, ComparesManyShardsWithOne) {
  EXPECT_TRUE(exits(std::string("shardwire bench --way shards") + quick, 0, "2 shards"));
}

TEST(Bench, CanUseAStandingCluster) {
  Process scheduler("shardwire scheduler");
  const std::string at = " --scheduler " + scheduler.await("listening on ");
  const Process server("shardwire server" + at);
  EXPECT_TRUE(exits("shardwire bench --way tcp shm" + at + quick, 0, "shm       update"));
}

TEST(Bench, PrintsATableAndNamesBadFlags) {
  EXPECT_TRUE(exits(std::string("shardwire bench --way embedded") + quick, 0, "embedded  update"));
  EXPECT_TRUE(exits("shardwire bench --dim 0", 2, "--dim"));
}

}  // namespace
}  // namespace shardwire
