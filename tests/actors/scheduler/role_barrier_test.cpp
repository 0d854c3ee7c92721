#include "actors/protocol/barrier_participants.hpp"
#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

std::future<Status> enter(const Node& node, const BarrierOptions& options) {
  return std::async(std::launch::async, [&node, options] { return node.barrier("b", options); });
}

TEST(RoleBarriers, WorkForAnyMixOfRoles) {
  Job job({.way = Way::tcp, .servers = 2, .workers = 2, .settings = {.shards = 2}});
  for (std::uint32_t mix = 1; mix < 8; ++mix) {
    BarrierOptions options;
    for (const Role role : {Role::scheduler, Role::server, Role::worker}) {
      if (BarrierParticipants{0, mix}.includes(role)) options.roles.push_back(role);
    }
    std::vector<std::future<Status>> nodes;
    std::vector<Rpc> workers;
    for (const Role role : options.roles) {
      if (role == Role::scheduler) nodes.push_back(enter(*job.scheduler, options));
      for (int rank = 0; rank < 2; ++rank) {
        if (role == Role::server) nodes.push_back(enter(job.servers[rank], options));
        if (role == Role::worker) workers.push_back(job.workers[rank].barrier("b", options));
      }
    }
    EXPECT_TRUE(succeeds(wait_all(workers))) << mix;
    for (auto& node : nodes) EXPECT_TRUE(succeeds(node.get())) << mix;
  }
}

TEST(RoleBarriers, ATimeoutNamesWhoIsMissing) {
  Job job({.servers = 2, .workers = 2});
  const BarrierOptions all{.roles = {Role::scheduler, Role::server, Role::worker}, .timeout = 5s};
  const Rpc first = job.workers[0].barrier("b", all);
  const std::string missing = "the scheduler and server 0 and worker 1 did not come";
  EXPECT_TRUE(fails(job.servers[1].barrier("b", all), Code::timed_out, missing));
  EXPECT_TRUE(fails(first.wait(), Code::timed_out, missing));
  EXPECT_TRUE(fails(job.scheduler->barrier("b", all), Code::timed_out, missing));
}

TEST(RoleBarriers, OnlyADeathAmongItsRolesFailsOne) {
  Job job({.servers = 2, .workers = 2});
  const Rpc mixed = job.workers[0].barrier("mixed", {.roles = {Role::server, Role::worker}});
  const Rpc plain = job.workers[0].barrier("plain");
  job.servers.pop_back();
  EXPECT_TRUE(fails(mixed.wait(), Code::unreachable, "server 1"));
  EXPECT_TRUE(succeeds(job.workers[1].barrier("plain").wait()));
  EXPECT_TRUE(succeeds(plain.wait()));
  EXPECT_TRUE(fails(job.servers[0].barrier("servers"), Code::unreachable, "server 1"));
}

TEST(RoleBarriers, CallersMustAgreeAndBelong) {
  Job job({.workers = 2});
  const Rpc plain = job.worker().barrier("b");
  job.worker().dead_nodes().value();
  EXPECT_TRUE(fails(job.servers[0].barrier("b", {.roles = {Role::server, Role::worker}}),
                    Code::conflict,
                    "waits for all workers, another for all servers and all workers"));
  EXPECT_TRUE(fails(plain.wait(), Code::conflict));
  EXPECT_TRUE(fails(job.worker().barrier("c", {.roles = {Role::server}}).wait(),
                    Code::invalid_argument, "not among"));
  EXPECT_TRUE(fails(job.scheduler->barrier(""), Code::invalid_argument));
}

TEST(RoleBarriers, TheEndOfTheJobReleasesThem) {
  Job job({.way = Way::tcp});
  const BarrierOptions options{.count = 3, .roles = {Role::scheduler, Role::server}};
  auto server = enter(job.servers[0], options);
  auto scheduler = enter(*job.scheduler, options);
  job.worker().close().value();
  EXPECT_FALSE(server.get().ok());
  EXPECT_TRUE(fails(scheduler.get(), Code::closed, "the job has ended"));
}

}  // namespace
}  // namespace shardwire
