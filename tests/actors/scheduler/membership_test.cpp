#include <algorithm>

#include "actors/protocol/streams.hpp"
#include "actors/worker/session.hpp"
#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

const char* const scheduler_address = "sim://head:7000";

Result<Worker> join(Cluster& cluster, const Settings& settings) {
  return Cluster::finish_joining(cluster.start_worker(settings));
}

std::string port_of(const Node& node) { return node.address().substr(node.address().rfind(':')); }

TEST(Membership, RolesStartInAnyOrderFiveSecondsApart) {
  std::string order = "SWs";  // Scheduler, worker, server.
  do {
    Cluster cluster(Way::sim);
    std::vector<Node> nodes;
    std::shared_ptr<Session> joining;
    for (const char role : order) {
      if (role == 'S')
        nodes.push_back(cluster.start_scheduler({.listen = scheduler_address, .workers = 1}));
      if (role == 's')
        nodes.push_back(cluster.start_server({.scheduler = scheduler_address, .shards = 2}));
      if (role == 'W') joining = cluster.start_worker({.scheduler = scheduler_address});
      cluster.simulation().run_for(5s);
    }
    Worker worker = Cluster::finish_joining(joining).value();
    EXPECT_THAT(pull(worker.table({.name = "t", .dim = 1}).value(), {1, 2}), ElementsAre(0, 0));
    EXPECT_TRUE(succeeds(worker.close()));
    for (const Node& node : nodes) EXPECT_TRUE(succeeds(node.wait())) << order;
  } while (std::ranges::next_permutation(order).found);
}

TEST(Membership, ASchedulerThatNeverComesIsNamedByItsAddress) {
  Cluster cluster(Way::sim);
  const Node server = cluster.start_server({.scheduler = scheduler_address});
  EXPECT_TRUE(
      fails(join(cluster, {.scheduler = scheduler_address}), Code::timed_out, scheduler_address));
  EXPECT_TRUE(fails(server.wait(), Code::timed_out, "Connection refused"));
  EXPECT_LT(cluster.simulation().now(), Time(301s));
}

TEST(Membership, AJoinThatTimesOutNamesWhoIsMissing) {
  Cluster cluster(Way::sim);
  const Node scheduler = cluster.start_scheduler({.servers = 2, .workers = 3});
  const Node server = cluster.start_server({.scheduler = scheduler.address()});
  EXPECT_TRUE(fails(join(cluster, {.scheduler = scheduler.address(), .rank = 1}), Code::timed_out,
                    "server 1 and workers 0, 2 did not join"));
}

TEST(Membership, NodesThatDoNotFitAreRefusedAndHarmNobody) {
  Cluster cluster(Way::sim);
  const Node scheduler = cluster.start_scheduler({.workers = 2, .partitions = 2});
  const std::string address = scheduler.address();
  EXPECT_TRUE(fails(cluster.start_server({.scheduler = address, .shards = 3}).wait(), Code::refused,
                    "partitions"));
  const Node server = cluster.start_server({.scheduler = address});
  const auto first = cluster.start_worker({.scheduler = address, .rank = 1});
  cluster.simulation().run_for(1s);
  EXPECT_TRUE(fails(join(cluster, {.scheduler = address, .rank = 1}), Code::refused,
                    "worker 1 has joined"));
  EXPECT_TRUE(
      fails(join(cluster, {.scheduler = address, .rank = 2}), Code::refused, "no worker 2"));
  const Worker second = join(cluster, {.scheduler = address}).value();
  EXPECT_TRUE(fails(join(cluster, {.scheduler = address}), Code::refused));
  EXPECT_TRUE(fails(cluster.start_server({.scheduler = address}).wait(), Code::refused));
  EXPECT_EQ(std::pair(second.rank(), second.size()), std::pair(0, 2));
  EXPECT_EQ(Cluster::finish_joining(first).value().rank(), 1);
}

TEST(Membership, AStandingClusterKeepsItsTablesAsClientsComeAndGo) {
  Cluster cluster(Way::sim);
  const Node scheduler = cluster.start_scheduler({});
  const Node server = cluster.start_server({.scheduler = scheduler.address()});
  for (const float total : {1.0F, 2.0F}) {
    const Worker client = join(cluster, {.scheduler = scheduler.address()}).value();
    const Table table = client.table({.name = "t", .dim = 1}).value();
    table.add(Keys{1}, Floats{1}).wait().value();
    EXPECT_THAT(pull(table, {1}), ElementsAre(total));
    EXPECT_EQ(std::pair(client.rank(), client.size()), std::pair(0, 0));
    EXPECT_TRUE(fails(client.barrier("b").wait(), Code::invalid_argument, "give a count"));
  }
  scheduler.stop();
  EXPECT_TRUE(succeeds(scheduler.wait()));
  EXPECT_TRUE(succeeds(server.wait()));
}

TEST(Membership, AJobMayHaveNoServers) {
  Job job({.servers = 0});
  EXPECT_TRUE(succeeds(job.worker().barrier("b").wait()));
  EXPECT_TRUE(
      fails(job.worker().table({.name = "t", .dim = 1}), Code::invalid_argument, "no servers"));
  job.workers.clear();
  EXPECT_TRUE(succeeds(job.scheduler->wait()));
}

TEST(Membership, ALostServerFailsItsCallsByNameAndThenTheJob) {
  Job job({.servers = 2});
  const Table table = job.table({.name = "t", .dim = 1, .routing = ByModulo{}});
  job.servers.pop_back();
  EXPECT_TRUE(fails(table.put(Keys{0, 1}, Floats(2)).wait(), Code::unreachable, "lost server 1"));
  EXPECT_TRUE(succeeds(table.put(Keys{0}, Floats(1)).wait()));
  EXPECT_TRUE(fails(job.worker().table({.name = "u", .dim = 1}), Code::unreachable, "server 1"));
  job.workers.clear();
  EXPECT_TRUE(fails(job.scheduler->wait(), Code::unreachable, "server 1"));
  EXPECT_TRUE(fails(job.servers[0].wait(), Code::unreachable, "server 1"));
  EXPECT_EQ(detail::Attendance(*job.scheduler).departed.at(0), "server 1");
  EXPECT_EQ(detail::Attendance(*job.scheduler).departed.at(1), "worker 0");
}

TEST(Membership, ALostSchedulerEndsTheJobEverywhere) {
  Job job({.workers = 2});
  const Rpc waiting = job.worker().barrier("b");
  job.scheduler.reset();
  EXPECT_TRUE(fails(waiting.wait(), Code::unreachable, "lost the scheduler"));
  EXPECT_TRUE(fails(job.servers[0].wait(), Code::unreachable, "lost the scheduler"));
  EXPECT_TRUE(fails(job.workers[1].close(), Code::unreachable, "lost the scheduler"));
}

TEST(Membership, ASeedReplaysAJobExactly) {
  const auto duration = [](std::uint64_t seed) {
    Job job({.servers = 3, .workers = 2, .seed = seed});
    pull(job.table({.name = "t", .dim = 8}), first_keys(1000));
    return job.cluster.simulation().now();
  };
  EXPECT_EQ(duration(1), duration(1));
  EXPECT_NE(duration(1), duration(2));
}

TEST(Membership, AStaleRoutingEpochGetsWrongShard) {
  Cluster cluster(Way::sim);
  const auto session = cluster.start_worker({.scheduler = scheduler_address});
  const Node scheduler = cluster.start_scheduler({.listen = scheduler_address});
  const Node server = cluster.start_server({.scheduler = scheduler_address});
  const Worker worker = Cluster::finish_joining(session).value();
  worker.table({.name = "t", .dim = 1}).value();
  wire::Header stale;
  stale.set_stream(first_table_stream);
  stale.mutable_batch()->set_routing_epoch(0);
  const auto call = std::make_shared<ControlCall>(session, Call::Kind::read, "pull", CallOptions());
  call->ask_shards(stale, session->shards());
  EXPECT_TRUE(fails(session->run(call), Code::wrong_shard));
}

TEST(Addresses, TheSchedulerMayBeAHostNameIpv6OrDualStack) {
  const std::vector<std::array<std::string, 3>> cases{{"localhost:0", "localhost", "localhost"},
                                                      {"[::1]:0", "[::1]", "[::1]"},
                                                      {"[::]:0", "127.0.0.1", "[::1]"}};
  for (const auto& [bound, servers_name, workers_name] : cases) {
    Cluster cluster(Way::tcp);
    const Node scheduler = cluster.start_scheduler({.listen = bound, .token = "secret"});
    const Node server = cluster.start_server(
        {.scheduler = servers_name + port_of(scheduler), .listen = bound, .token = "secret"});
    const auto worker =
        join(cluster, {.scheduler = workers_name + port_of(scheduler), .token = "secret"});
    ASSERT_TRUE(succeeds(worker)) << bound;
    EXPECT_THAT(pull(worker.value().table({.name = "t", .dim = 1}).value(), {1}), ElementsAre(0));
  }
}

TEST(Addresses, WorkersDialTheAdvertisedAddressNotTheBoundOne) {
  const auto join_with = [](const char* bound, const char* advertised) {
    Cluster cluster(Way::tcp);
    const Node scheduler = cluster.start_scheduler({});
    const Node server = cluster.start_server(
        {.scheduler = scheduler.address(), .listen = bound, .advertise = advertised});
    return Status(join(cluster, {.scheduler = scheduler.address()}).status());
  };
  EXPECT_TRUE(succeeds(join_with("127.0.0.1:0", "localhost")));
  EXPECT_TRUE(fails(join_with("127.0.0.2:0", "127.0.0.3"), Code::unreachable,
                    "server 0 (shard 0) at 127.0.0.3:"));
}

TEST(Addresses, ATakenPortGivesTheAddressAndTheCause) {
  const Node first = start_scheduler({}).value();
  EXPECT_TRUE(fails(start_scheduler({.listen = first.address()}), Code::system_error,
                    first.address() + ": Address already in use"));
}

TEST(Addresses, ListeningBeyondLoopbackNeedsATokenOrConsent) {
  EXPECT_TRUE(
      fails(start_scheduler({.listen = "0.0.0.0:0"}), Code::invalid_argument, "--insecure"));
  EXPECT_TRUE(succeeds(start_scheduler({.listen = "0.0.0.0:0", .insecure = true})));
}

}  // namespace
}  // namespace shardwire
