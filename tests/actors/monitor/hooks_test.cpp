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
      event, [](const NodeJoined& it) { return "joined " + to_string(it.node); },
      [&](const NodeLeft& it) {
        return fmt::format("left {} {}", to_string(it.node), code(it.cause));
      },
      [](const NodeSuspected& it) { return "suspected " + to_string(it.node); },
      [](const BarrierEntered& it) {
        return fmt::format("entered {} {}", it.name, to_string(it.node));
      },
      [&](const BarrierReleased& it) {
        return fmt::format("released {} {}", it.name, code(it.status));
      },
      [](const CheckpointSaved& it) {
        return fmt::format("saved {} {}", it.folder, it.generation);
      },
      [](const LinkUp& it) { return "up " + it.peer.substr(0, it.peer.find(" at ")); },
      [](const LinkDown& it) { return "down " + it.peer.substr(0, it.peer.find(" at ")); },
      [&](const CallFinished& it) {
        return fmt::format("{} {} {} {}", it.call, it.target, it.bytes, code(it.status));
      });
}

template <class... Kinds>
Extensions noting(Role role, Lines& lines) {
  Extensions extensions;
  (extensions.add_hook<Kinds>(role, [&lines](const Kinds& it) { lines.push_back(line_of(it)); }),
   ...);
  return extensions;
}

TEST(Hooks, EveryRoleHearsWhoJoinsFallsSilentDiesAndLeaves) {
  for (const Role role : {Role::scheduler, Role::server, Role::worker}) {
    Lines lines;
    TestJob job(
        {.workers = 3, .extensions = noting<NodeJoined, NodeSuspected, NodeLeft>(role, lines)});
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

TEST(Hooks, TellOfBarriersAndCheckpoints) {
  const Scratch scratch;
  Lines lines;
  TestJob job({.workers = 2,
               .extensions =
                   noting<BarrierEntered, BarrierReleased, CheckpointSaved>(Role::server, lines)});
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

TEST(Hooks, TellOfLinksAndCallsAsTheStatisticsCountThem) {
  Lines lines;
  std::chrono::nanoseconds latencies{};
  TestJob job({.extensions = noting<LinkUp, LinkDown, CallFinished>(Role::worker, lines)
                                 .add_hook<CallFinished>(Role::worker, [&](const CallFinished& it) {
                                   if (it.call == "add") latencies += it.latency;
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
  std::atomic<std::size_t> heard = 0;
  Job job(
      {.way = Way::embedded,
       .extensions = Extensions().add_hook<CallFinished>(Role::worker, [&](const CallFinished&) {
         go.wait();
         ++heard;
       })});
  for (std::size_t i = 0; i < calls; ++i) job.worker().flush().wait().value();
  EXPECT_EQ(job.worker().statistics().dropped_events, 500);
  go.count_down();
  job.worker().close().value();
  EXPECT_EQ(heard + job.worker().statistics().dropped_events, calls);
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
