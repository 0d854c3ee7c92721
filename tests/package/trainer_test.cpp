#include <shardwire/testing/conformance.hpp>
#include <shardwire/testing/gtest.hpp>

namespace sw = shardwire;

TEST(Trainer, SurvivesALostReply) {
  sw::TestJob job({.servers = 1, .workers = 1, .seed = 7});
  const sw::Table table = job.worker(0).table({.name = "t", .dim = 1}).value();
  const std::vector<sw::Key> keys{42};
  std::vector<float> row{1};

  const sw::Rpc rpc = table.add(keys, row);
  sw::TestJob::drop(job.expect("server 0", "worker 0", &sw::wire::Header::is_reply));
  rpc.wait().value();

  table.pull(keys, row).wait().value();
  EXPECT_EQ(row[0], 1);
}

TEST(Brokers, CanBeCheckedFromOutside) {
  const auto bare_loop = [] { return std::make_unique<sw::AsioLoop>(); };
  const sw::Status status =
      sw::check_broker(sw::broker_checks().at(0), {bare_loop, {"mine", "here", 0}});
  EXPECT_NE(status.message().find("no broker"), std::string::npos) << status;
}
