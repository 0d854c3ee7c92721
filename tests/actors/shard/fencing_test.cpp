// A worker that was declared dead may still be running. Nothing that it sends may take effect.
#include <shardwire/testing/gtest.hpp>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

struct CountingService : Service<wire::Empty, wire::Empty> {
  explicit CountingService(int* counter) : calls(counter) {}
  // Uses `Inquiry` instead of `ServerCall` so that both public names are tested.
  void on(const wire::Empty& /*request*/, const Inquiry<wire::Empty>& call) override {
    ++*calls;
    call.answer();
  }
  int* calls;
};

struct Fencing : testing::Test {
  Table open(int rank, Consistency consistency) {
    const char* name = consistency == Consistency::synchronous ? "in step" : "free";
    return job.worker(rank)
        .table({.name = name, .dim = 1, .optimizer = Sgd{.lr = 1}, .consistency = consistency})
        .value();
  }

  Rpc call_service(const NodeId& host) {
    return job.worker(1).service<wire::Empty, wire::Empty>("count").call(host, {});
  }

  /// Gets worker 1 declared dead while `host` is frozen, and starts `write` before `host` thaws.
  /// Checks that the write is refused, then replaces worker 1.
  void expect_fenced_write(const std::string& host, const std::function<Rpc()>& write) {
    job.partition("worker 1", "scheduler");
    job.freeze("worker 1");
    job.run_for(9s);
    job.freeze(host);
    job.run_for(2s);
    job.thaw("worker 1");
    const Rpc rpc = write();
    job.run_for(10ms);
    job.thaw(host);
    EXPECT_TRUE(fails(rpc.wait(), Code::refused, "declared dead"));
    job.heal();
    job.restart("worker 1").value();
  }

  int service_calls = 0;
  TestJob job{
      {.workers = 2,
       .extensions = Extensions()
                         .add_service<CountingService>(Role::server, "count", &service_calls)
                         .add_service<CountingService>(Role::worker, "count", &service_calls)}};
  Table synchronous = open(1, Consistency::synchronous);
  Table asynchronous = open(1, Consistency::asynchronous);
  Keys key{1};
  Floats one{1};
};

TEST_F(Fencing, AQueuedSynchronousUpdateIsInNoStep) {
  expect_fenced_write("server 0", [&] { return synchronous.update(key, one); });
  const Table table = open(0, Consistency::synchronous);
  (void)table.update(key, one);
  EXPECT_TRUE(succeeds(wait_all(std::array{job.worker(0).step(), job.worker(1).step()})));
  EXPECT_EQ(pull(table, key), Floats{-1});
}

TEST_F(Fencing, AQueuedWriteChangesNoRow) {
  expect_fenced_write("server 0", [&] { return asynchronous.add(key, one); });
  EXPECT_EQ(open(0, Consistency::asynchronous).count().value(), 0);
}

TEST_F(Fencing, AQueuedCallReachesNoServiceOfAServer) {
  expect_fenced_write("server 0", [&] { return call_service({Role::server}); });
  EXPECT_EQ(service_calls, 0);
}

TEST_F(Fencing, AQueuedCallReachesNoServiceOfAWorker) {
  call_service({Role::worker}).wait().value();
  expect_fenced_write("worker 0", [&] { return call_service({Role::worker}); });
  EXPECT_EQ(service_calls, 1);
}

TEST_F(Fencing, AServerRefusesADeadWorkerThatHadNotDialedItYet) {
  job.freeze("worker 1");
  job.restart("server 0").value();
  job.run_for(2s);  // The notice of the replacement is queued at the frozen worker.
  job.partition("worker 1", "scheduler");
  job.run_for(10s);
  job.worker(0).accept_loss().value();
  job.thaw("worker 1");
  job.run_for(10ms);
  EXPECT_TRUE(fails(asynchronous.add(key, one).wait(), Code::refused, "declared dead"));
  EXPECT_EQ(open(0, Consistency::asynchronous).count().value(), 0);
}

TEST_F(Fencing, AServerRefusesAWorkerThatDiedBeforeTheServerJoined) {
  job.freeze("worker 1");
  job.restart("server 0").value();
  job.run_for(2s);
  job.partition("worker 1", "scheduler");
  job.run_for(10s);
  job.restart("server 0").value();  // Reuses the address sent to the frozen worker.
  // A worker of version 0.1 names no server as it dials, so only this list keeps that one out.
  const Message welcome = job.expect("scheduler", "server 0", &wire::Header::has_roster);
  EXPECT_EQ(welcome.header().roster().fenced_size(), 1);
  job.run_for(2s);
  job.worker(0).accept_loss().value();
  job.thaw("worker 1");
  job.run_for(10ms);
  EXPECT_TRUE(fails(asynchronous.add(key, one).wait(), Code::unreachable, "another server"));
}

}  // namespace
}  // namespace shardwire
