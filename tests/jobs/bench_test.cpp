#include <nlohmann/json.hpp>

#include "tests/jobs/process.hpp"

namespace shardwire {
namespace {

const char* const quick = " --rows 8192 --dim 8 --pairs 1 --turn 0.001";

TEST(Bench, GivesEveryWorkloadBesideItsBaselineAsJson) {
  Process bench(std::string("shardwire bench --json 2>/dev/null") + quick);
  ASSERT_EQ(bench.wait(), 0);
  const auto report = nlohmann::json::parse(bench.output());
  EXPECT_EQ(report.at("calls").size(), 15);
  EXPECT_EQ(report.at("growth").size(), 2);
  for (const auto& call : report.at("calls")) {
    EXPECT_GE(call.at("shardwire").at("p99_us"), call.at("shardwire").at("median_us"));
    EXPECT_GT(call.at("bare").at("median_us"), 0);
  }
}

TEST(Bench, PrintsATableAndNamesBadFlags) {
  EXPECT_TRUE(exits(std::string("shardwire bench --way embedded") + quick, 0, "embedded  update"));
  EXPECT_TRUE(exits("shardwire bench --dim 0", 2, "--dim"));
}

}  // namespace
}  // namespace shardwire
