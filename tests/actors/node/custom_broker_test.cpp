// Jobs on a user's own broker, through the public API alone.
#include "tests/actors/job.hpp"
#include "tests/actors/testing/unix_broker.hpp"
#include "tests/actors/warnings.hpp"

namespace shardwire {
namespace {

struct CustomBroker : testing::Test {
  /// Starts a scheduler and a server for `workers` workers, who should join with `settings`.
  void start(int workers = 1) {
    settings.workers = workers;
    nodes.push_back(start_scheduler(settings, with_broker).value());
    settings.scheduler = nodes.front().address();
    nodes.push_back(start_server(settings, with_broker).value());
  }

  static void train(const Worker& worker) {
    const Table table = worker.table({.name = "t", .dim = 8}).value();
    const Keys keys = first_keys(20'000);
    Floats values(keys.size() * 8, 1);
    table.add(keys, values).wait().value();
    worker.barrier("added").wait().value();
    worker.world().all_reduce(values).wait().value();
    EXPECT_THAT(values, testing::Each(worker.size()));
    EXPECT_EQ(pull(table, keys), values);
  }

  Extensions with_broker = Extensions().set_broker<example::UnixBroker>();
  Settings settings{.timeout = std::chrono::seconds(60)};
  std::vector<Node> nodes;
};

TEST_F(CustomBroker, CarriesAWholeJob) {
  settings.transport = "custom";
  settings.listen = "custom://127.0.0.1:0";
  start(2);
  const auto work = [&] {
    const Worker worker = join(settings, with_broker).value();
    train(worker);
    CountersByBroker counters = worker.statistics().brokers;
    EXPECT_GT(counters["custom"].frames, 0);
    EXPECT_EQ(counters["tcp"].frames + counters["shm"].frames, 0);
  };
  const std::jthread other(work);
  work();
}

TEST_F(CustomBroker, CarriesAMirrorAndADrainFromOutsideTheJob) {
  settings.transport = "custom";
  settings.listen = "custom://127.0.0.1:0";
  settings.servers = 2;
  start();
  nodes.push_back(start_server(settings, with_broker).value());
  const Worker worker = join(settings, with_broker).value();
  train(worker);

  const Mirror copy = mirror("t", {}, settings, with_broker).value();
  EXPECT_EQ(copy.count(), 20'000);
  drain(1, settings, with_broker).value();
  worker.table({.name = "t", .dim = 8}).value().erase(first_keys(5)).wait().value();
  copy.wait().value();
  EXPECT_EQ(copy.count(), 19'995);
}

TEST_F(CustomBroker, IsOfferedBesideTheOthersAfterSharedMemory) {
  settings.workers = 0;
  settings.token = "secret";
  nodes.push_back(start_scheduler(settings).value());
  settings.scheduler = nodes.front().address();
  nodes.push_back(start_server(settings, with_broker).value());

  EXPECT_FALSE(join(settings).value().statistics().brokers.contains("custom"));
  EXPECT_EQ(join(settings, with_broker).value().statistics().brokers.at("custom").frames, 0);
  settings.transport = "custom";
  EXPECT_GT(join(settings, with_broker).value().statistics().brokers.at("custom").frames, 0);
}

TEST_F(CustomBroker, ANodeThatLacksItSaysSo) {
  settings.transport = "custom";
  start();
  EXPECT_TRUE(fails(start_server(settings), Code::invalid_argument, "set_broker"));
  EXPECT_TRUE(fails(join(settings), Code::invalid_argument, "set_broker"));
  settings.transport = "auto";
  EXPECT_TRUE(fails(join(settings), Code::unreachable, "no custom: this program has not"));
}

TEST_F(CustomBroker, IsNeverUsedUnencryptedInSilence) {
  settings.token = "secret";
  settings.encrypt = true;
  EXPECT_THAT(warnings_during([&] { start(); }), testing::HasSubstr("not offering custom"));
  settings.transport = "custom";
  EXPECT_TRUE(fails(join(settings, with_broker), Code::invalid_argument, "cannot be encrypted"));
}

}  // namespace
}  // namespace shardwire
