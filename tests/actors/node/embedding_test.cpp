// Jobs inside a host program, through the public API alone.
#include <spdlog/logger.h>
#include <spdlog/sinks/ostream_sink.h>

#include <csignal>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

struct HostedJob {
  Node scheduler = start_scheduler({.servers = 1, .workers = 1, .metrics = "127.0.0.1:0"}).value();
  Node server = start_server({.scheduler = scheduler.address()}).value();
  Worker worker = join({.scheduler = scheduler.address()}).value();
  Table table = worker.table({.name = "t", .dim = 1}).value();
};

TEST(Embedding, JobsRunSideBySideAndEndOneByOne) {
  HostedJob first;
  std::optional<HostedJob> second(std::in_place);
  const Worker alone = join().value();
  const Table third = alone.table({.name = "t", .dim = 1}).value();
  first.table.put(Keys{1}, Floats{1}).wait().value();
  second->table.put(Keys{1}, Floats{2}).wait().value();
  EXPECT_EQ(pull(third, {1}), Floats{0});
  EXPECT_EQ(pull(second->table, {1}), Floats{2});
  second.emplace();
  EXPECT_EQ(pull(second->table, {1}), Floats{0});
  EXPECT_EQ(pull(first.table, {1}), Floats{1});
  first.worker.close().value();
  EXPECT_TRUE(succeeds(first.server.wait()));
  EXPECT_TRUE(succeeds(first.scheduler.wait()));
}

TEST(Embedding, TheHostsLoggerGetsAllThatItsLevelAllows) {
  std::ostringstream text;
  const auto logger = std::make_shared<spdlog::logger>(
      "host", std::make_shared<spdlog::sinks::ostream_sink_mt>(text));
  join({.log_level = "off"}, Extensions().set_logger(logger)).value().close().value();
  EXPECT_THAT(text.str(), testing::HasSubstr("[host] [info] worker 0 joined"));
}

TEST(Embedding, MetricsAreOffOrClosedUnlessAskedForAndLeaveSignalsAlone) {
  EXPECT_EQ(join().value().metrics_address(), "");
  const auto before = std::signal(SIGPIPE, SIG_DFL);
  const Worker worker = join({.metrics = "127.0.0.1:0"}).value();
  EXPECT_EQ(std::signal(SIGPIPE, before), SIG_DFL);
  const std::string taken = worker.metrics_address();
  EXPECT_TRUE(
      fails(join({.metrics = taken}), Code::system_error, taken + ": Address already in use"));
  EXPECT_TRUE(fails(join({.token = "", .metrics = "0.0.0.0:0"}), Code::invalid_argument,
                    "SHARDWIRE_TOKEN"));
}

}  // namespace
}  // namespace shardwire
