#include <shardwire/testing/gtest.hpp>

#include <latch>

#include "actors/monitor/monitor.hpp"
#include "storage/schema/overloaded.hpp"
#include "tests/actors/job.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using Lines = std::vector<std::string>;

std::string line_of(const Event& event) {
  const auto code = [](const Status& status) { return to_string(status.code()); };
  return match(
      event, [](const NodeJoined& joined) { return "joined " + to_string(joined.node); },
      [&](const NodeLeft& left) {
        return fmt::format("left {} {}", to_string(left.node), code(left.cause));
      },
      [](const NodeSuspected& suspected) { return "suspected " + to_string(suspected.node); },
      [](const BarrierEntered& entered) {
        return fmt::format("entered {} {}", entered.name, to_string(entered.node));
      },
      [&](const BarrierReleased& released) {
        return fmt::format("released {} {}", released.name, code(released.status));
      },
      [](const CheckpointSaved& saved) {
        return fmt::format("saved {} {}", saved.folder, saved.generation);
      },
      [](const LinkUp& up) { return "up " + up.peer.substr(0, up.peer.find(" at ")); },
      [](const LinkDown& down) { return "down " + down.peer.substr(0, down.peer.find(" at ")); },
      [&](const CallFinished& finished) {
        return fmt::format("{} {} {} {}", finished.call, finished.target, finished.bytes,
                           code(finished.status));
      });
}

template <class... Kinds>
Extensions recording_hooks(Role role, Lines& lines) {
  Extensions extensions;
  (extensions.add_hook<Kinds>(role,
                              [&lines](const Kinds& event) { lines.push_back(line_of(event)); }),
   ...);
  return extensions;
}

TEST(Hooks, EveryRoleSeesNodesJoinBecomeSuspectedDieAndLeave) {
  for (const Role role : {Role::scheduler, Role::server, Role::worker}) {
    Lines lines;
    TestJob job({.workers = 3,
                 .extensions = recording_hooks<NodeJoined, NodeSuspected, NodeLeft>(role, lines)});
    job.run_for(1s);
    const std::size_t listeners = role == Role::worker ? 3 : 1;
    for (const char* node : {"worker 0", "worker 1", "worker 2", "server 0 (shard 0)"})
      EXPECT_EQ(std::ranges::count(lines, fmt::format("joined {}", node)), listeners);

    job.worker(2).close().value();
    job.freeze("worker 1");
    job.run_for(1s);
    EXPECT_EQ(lines.back(), "left worker 2 ok");
    lines.clear();
    job.run_for(12s);
    EXPECT_THAT(lines, ElementsAre("suspected worker 1", "left worker 1 unreachable"));
  }
}

TEST(Hooks, ReportBarriersAndCheckpoints) {
  const Scratch scratch;
  Lines lines;
  TestJob job({.workers = 2,
               .extensions = recording_hooks<BarrierEntered, BarrierReleased, CheckpointSaved>(
                   Role::server, lines)});
  const Rpc first = job.worker(1).barrier("b");
  job.run_for(1s);
  job.worker(0).barrier("b").wait().value();
  job.worker(0).save(scratch / "c").wait().value();
  std::ignore = job.worker(0).barrier("alone", {.timeout = 1s}).wait();
  job.run_for(1s);
  EXPECT_THAT(lines, ElementsAre("entered b worker 1", "entered b worker 0", "released b ok",
                                 "saved " + scratch / "c" + " 1", "entered alone worker 0",
                                 "released alone timed_out"));
}

TEST(Hooks, ReportLinksAndCallsAsTheStatisticsCountThem) {
  Lines lines;
  std::chrono::nanoseconds latencies{};
  TestJob job(
      {.extensions = recording_hooks<LinkUp, LinkDown, CallFinished>(Role::worker, lines)
                         .add_hook<CallFinished>(Role::worker, [&](const CallFinished& finished) {
                           if (finished.call == "add") latencies += finished.latency;
                         })});
  const Worker& worker = job.worker(0);
  const Table table = worker.table({.name = "t", .dim = 2}).value();
  job.run_for(1s);
  EXPECT_THAT(std::exchange(lines, {}), ElementsAre("up the scheduler", "up server 0 (shard 0)"));

  const Floats ones{1, 1};
  const Rpc add = table.add(Keys{1}, ones);
  Harness::drop(job.expect("server 0", "worker 0"));
  add.wait().value();
  std::ignore = table.add(Keys{1}, Floats{}).wait();
  Floats values(5);
  worker.world().all_reduce(values).wait().value();
  job.run_for(1s);
  EXPECT_THAT(lines, ElementsAre("down server 0 (shard 0)", "up server 0 (shard 0)", "add t 16 ok",
                                 "add t 0 invalid_argument", "all_reduce  20 ok"));

  const Statistics statistics = worker.statistics();
  EXPECT_EQ(statistics.retries, 1);
  const CallStatistics& adds = statistics.calls.at(0);
  EXPECT_EQ(std::tie(adds.call, adds.target, adds.count, adds.failures, adds.bytes),
            std::tuple("add", "t", 2, 1, 16));
  EXPECT_EQ(adds.time, latencies);
  EXPECT_GT(latencies, 0s);
}

TEST(Hooks, OneThatIsStuckStallsNothingAndItsDroppedEventsAreCounted) {
  constexpr std::size_t calls = Monitor::max_backlog + 500;
  std::latch go(1);
  std::atomic<std::size_t> delivered = 0;
  Job job(
      {.way = Way::embedded,
       .extensions = Extensions().add_hook<CallFinished>(Role::worker, [&](const CallFinished&) {
         go.wait();
         ++delivered;
       })});
  for (std::size_t i = 0; i < calls; ++i) job.worker().flush().wait().value();
  EXPECT_EQ(job.worker().statistics().dropped_events, 500);
  go.count_down();
  job.worker().close().value();
  EXPECT_EQ(delivered + job.worker().statistics().dropped_events, calls);
}

TEST(Hooks, OneThatThrowsSparesTheOthersAndNoneCanCloseItsWorker) {
  std::promise<Status> closing;
  Worker* worker = nullptr;
  Job job(
      {.way = Way::embedded,
       .extensions = Extensions()
                         .add_hook<CallFinished>(Role::worker, [](const CallFinished&) { throw 7; })
                         .add_hook<CallFinished>(Role::worker, [&](const CallFinished&) {
                           worker->tables().value();
                           closing.set_value(worker->close());
                         })});
  worker = &job.worker();
  worker->flush().wait().value();
  EXPECT_TRUE(fails(closing.get_future().get(), Code::would_deadlock, "a hook"));
}

}  // namespace
}  // namespace shardwire
