// Links that carry no packets, between nodes that both still reach the scheduler.
#include <shardwire/testing/gtest.hpp>

#include <spdlog/logger.h>
#include <spdlog/sinks/ostream_sink.h>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

struct StalledLinks : testing::Test {
  Status outcome_after(std::chrono::milliseconds time, const Rpc& rpc) {
    job.run_for(time);
    return rpc.ready() ? rpc.wait() : Status(Code::pending, "");
  }

  /// Requests worker 0's metrics snapshot as the scheduler would, and returns the reply as text.
  std::string metrics_snapshot() {
    wire::Header request;
    request.set_stream(5);
    request.set_sequence(++snapshot_requests);
    request.mutable_survey();
    job.inject("scheduler", "worker 0", request);
    const Message reply = job.expect("worker 0", "scheduler", &wire::Header::has_node_survey);
    Harness::drop(reply);  // The scheduler does not expect this reply.
    return reply.header().DebugString();
  }

  std::ostringstream log;
  TestJob job{{.workers = 2,
               .extensions = Extensions().set_logger(std::make_shared<spdlog::logger>(
                   "test", std::make_shared<spdlog::sinks::ostream_sink_mt>(log)))}};
  Table table = job.worker(0).table({.name = "t", .dim = 1}).value();
  Keys key{1};
  Floats one{1};
  std::uint64_t snapshot_requests = 0;
};

TEST_F(StalledLinks, OneIsDialedAgainWithinAboutDeadAfterAndThatIsLoggedAndCounted) {
  const Rpc write = table.add(key, one);
  job.expect("server 0", "worker 0");  // The write is applied, and its reply is lost.
  job.blackhole("worker 0", "server 0");
  EXPECT_TRUE(succeeds(outcome_after(12s, write)));
  EXPECT_EQ(pull(table, key), one);
  EXPECT_THAT(log.str(), HasSubstr("nothing has come from server 0"));
  EXPECT_THAT(metrics_snapshot(), HasSubstr("broken_links: 1"));
}

TEST_F(StalledLinks, TheWorkerReportsTheServerUntilItReachesItAgain) {
  job.partition("worker 0", "server 0");
  const Rpc write = table.add(key, one);
  job.run_for(115s);
  EXPECT_THAT(metrics_snapshot(), HasSubstr("unreachable: \"server 0"));
  job.run_for(1s);
  job.heal();
  EXPECT_TRUE(succeeds(outcome_after(1s, write)));
  EXPECT_THAT(metrics_snapshot(), testing::Not(HasSubstr("unreachable: ")));
}

TEST_F(StalledLinks, ADeadServerIsNotReportedForEver) {
  job.partition("worker 0", "server 0");
  const Rpc write = table.add(key, one);
  job.run_for(12s);
  job.kill("server 0");
  EXPECT_TRUE(fails(outcome_after(1s, write), Code::unreachable, "lost server 0"));
  EXPECT_THAT(metrics_snapshot(), testing::Not(HasSubstr("unreachable: ")));
}

TEST_F(StalledLinks, ACollectiveGoesOnWhicheverMemberWaits) {
  Floats first{1};
  Floats second{1};
  for (const float sum : {2.0F, 4.0F, 8.0F, 16.0F}) {
    const std::array calls{job.worker(0).world().all_reduce(first),
                           job.worker(1).world().all_reduce(second)};
    job.run_for(12s);
    ASSERT_TRUE(calls[0].ready() && calls[1].ready());
    EXPECT_TRUE(succeeds(wait_all(calls)));
    EXPECT_EQ(first[0], sum);
    job.blackhole("worker 0", "worker 1");
  }
}

TEST_F(StalledLinks, AnIdleOneCostsNoMessage) {
  table.add(key, one).wait().value();
  job.run_for(1ms);
  EXPECT_FALSE(job.step(1min));
}

TEST_F(StalledLinks, AKilledProcessIsReportedByHowItsLinkBroke) {
  job.kill("server 0");
  const Status status = table.add(key, one).wait();
  EXPECT_TRUE(fails(status, Code::unreachable, "Connection reset by peer"));
  EXPECT_THAT(status.message(), HasSubstr("its process has probably ended"));
}

}  // namespace
}  // namespace shardwire
