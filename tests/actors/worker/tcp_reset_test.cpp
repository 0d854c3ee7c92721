#include "tests/actors/job.hpp"
#include "tests/connections.hpp"

namespace shardwire {
namespace {

TEST(RealSockets, TenThousandAddsSurviveResets) {
  Job job({.way = Way::tcp, .servers = 2});
  const Table table = job.table({.name = "t", .dim = 1});
  const Keys keys = first_keys(8);
  int cuts = 0;
  for (int i = 1; i <= 10'000; ++i) {
    (void)table.add(keys, Floats(keys.size(), 1));
    if (i % 200 == 100) cuts += cut_connections();
    if (i % 200 == 0) job.worker().barrier("all links are back").wait().value();
  }
  EXPECT_GT(cuts, 100);
  EXPECT_THAT(pull(table, keys), testing::Each(10'000));
}

}  // namespace
}  // namespace shardwire
