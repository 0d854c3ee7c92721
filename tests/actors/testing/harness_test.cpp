#include <shardwire/testing/gtest.hpp>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

struct Harnessed : testing::Test {
  TestJob job;
  Table table = job.worker(0).table({.name = "t", .dim = 1}).value();
  Floats one{1};
};

TEST_F(Harnessed, StepsMessageByMessage) {
  const Rpc rpc = table.add(Keys{7}, one);
  const Message request = job.step().value();
  EXPECT_EQ(request.from() + " to " + request.to(), "worker 0 to server 0");
  EXPECT_EQ(request.header().batch().operation(), wire::Batch::ADD);
  EXPECT_TRUE(job.step().value().header().is_reply());
  EXPECT_FALSE(rpc.ready());
  EXPECT_FALSE(job.step(1min).has_value());
  EXPECT_TRUE(rpc.ready());
  EXPECT_THROW(TestJob::hold(request), Error);
}

TEST_F(Harnessed, HoldsAndDelaysAMessageAndThoseBehindIt) {
  const std::array rpcs{table.add(Keys{7}, one), table.add(Keys{8}, one)};
  const Message request = job.expect("worker 0", "server 0", &wire::Header::has_batch);
  TestJob::hold(request);
  job.run_for(1min);
  job.delay(request, 5s);
  job.run_for(4s);
  EXPECT_FALSE(rpcs[0].ready() || rpcs[1].ready());
  job.run_for(2s);
  EXPECT_TRUE(rpcs[0].ready() && rpcs[1].ready());
}

TEST_F(Harnessed, AnUnmetExpectationShowsTheSeedAndTheTrace) {
  job.reset("worker 0", "server 0");
  try {
    job.expect("worker 0", "scheduler", &wire::Header::has_leave);
    FAIL();
  } catch (const Error& error) {
    for (const char* text : {"SHARDWIRE_SEED=1", "** reset worker 0 and server 0",
                             "worker 0 -> scheduler  sequence: 2 "}) {
      EXPECT_THAT(error.what(), HasSubstr(text));
    }
  }
  EXPECT_THROW(job.kill("worker 9"), Error);
}

TEST(Harness, ASeedReplaysFaultsExactly) {
  const auto run = [](std::uint64_t seed) {
    Harness job({.servers = 2, .workers = 2, .seed = seed});
    const Rpc rpc = job.worker(0).table({.name = "t", .dim = 1}).value().erase(first_keys(50));
    job.run_for(100us);
    job.reset("worker 0", "server 1");
    job.restart("worker 1").value();
    const std::string trace = job.trace();
    return trace.substr(trace.find('\n'));
  };
  EXPECT_EQ(run(5), run(5));
  EXPECT_NE(run(5), run(6));
}

}  // namespace
}  // namespace shardwire
