// What jobs keep in memory. The sanitizers have their own allocator, so these run without them.
#include <shardwire/testing/gtest.hpp>

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <numeric>

#include "tests/jobs/process.hpp"
#include "tests/matchers.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t one_mib = 1 << 20;

std::int64_t heap_bytes() {
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

struct ProcessMemory {
  explicit ProcessMemory(pid_t process) {
    std::ifstream("/proc/" + std::to_string(process) + "/statm") >> mapped >> resident;
    mapped *= getpagesize();
    resident *= getpagesize();
  }

  std::int64_t mapped = 0;
  std::int64_t resident = 0;
};

/// The heap growth in bytes per run over `times` runs, after as many warm-up runs.
std::int64_t growth_per_run(Harness& job, int times, const std::function<void()>& run) {
  const auto heap_after_runs = [&] {
    for (int i = 0; i < times; ++i) run();
    job.run_for(2s);  // The simulation's own queue of events drains.
    return heap_bytes();
  };
  const std::int64_t before = heap_after_runs();
  return (heap_after_runs() - before) / times;
}

TEST(FlatMemory, DroppedTablesLeaveNothingOnAnyNode) {
  TestJob job({.workers = 2, .settings = {.partitions = 1}});
  const std::array<Key, 1> key{1};
  const std::array<float, 1> gradient{1};
  const auto create_and_drop = [&] {
    const TableDefinition definition{
        .name = "t", .dim = 1, .consistency = Consistency::synchronous};
    const std::array tables{job.worker(0).table(definition).value(),
                            job.worker(1).table(definition).value()};
    for (const Table& table : tables) (void)table.update(key, gradient);
    wait_all(std::array{job.worker(0).step(), job.worker(1).step()}).value();
    tables[0].drop().value();
  };
  // The harness's trace may or may not hold 16 KiB of notices about idle streams.
  EXPECT_LT(growth_per_run(job, 2048, create_and_drop), 16);
}

TEST(FlatMemory, AGroupLeavesOnlyItsCountOfCollectives) {
  constexpr int workers = 7;
  TestJob job({.servers = 0, .workers = workers});
  std::vector<int> ranks(workers);
  std::iota(ranks.begin(), ranks.end(), 0);
  const auto sum_in_group = [&](int members) {
    std::vector<std::array<float, 1>> values(members, {1});
    std::vector<Rpc> calls;
    calls.reserve(members);
    for (int i = 0; i < members; ++i) {
      const Group group =
          job.worker(ranks[i]).group({ranks.begin(), ranks.begin() + members}).value();
      calls.push_back(group.all_reduce(values[i]));
    }
    wait_all(calls).value();
    EXPECT_EQ(values[0][0], members);
  };
  const auto sum_in_new_group = [&] {
    std::ranges::next_permutation(ranks);
    sum_in_group(workers);
  };
  sum_in_group(2);
  EXPECT_LT(growth_per_run(job, 1024, sum_in_new_group) / workers, 100);

  // By now the group {0, 1} has been idle for long on both workers. Worker 0 reuses it first.
  std::array<float, 1> first{1};
  std::array<float, 1> second{2};
  const Rpc early = job.worker(0).group({0, 1}).value().all_reduce(first);
  job.run_for(1s);
  EXPECT_TRUE(succeeds(job.worker(1).group({0, 1}).value().all_reduce(second).wait()));
  EXPECT_TRUE(succeeds(early.wait()));
  EXPECT_EQ(first[0], 3);
}

/// A standing cluster of real processes.
struct OneServer {
  explicit OneServer(int shards = 1)
      : server("shardwire server --shards " + std::to_string(shards) + " --scheduler " + address) {}

  Process scheduler{"shardwire scheduler --dead-after 1000"};
  std::string address = scheduler.await("listening on ");
  Process server;
};

/// The parameter is how many shards each write has a row for.
struct SmallWritesToAFrozenServer : testing::TestWithParam<int>, OneServer {
  SmallWritesToAFrozenServer() : OneServer(GetParam()) {}
};

TEST_P(SmallWritesToAFrozenServer, StayUnderTheLimitAndTheirMemoryGoesBack) {
  constexpr std::int64_t limit = 96 * one_mib;
  const Worker worker = join({.scheduler = address, .in_flight_bytes = limit}).value();
  const Table table = worker.table({.name = "t", .dim = 16, .routing = ByModulo{}}).value();
  std::vector<Key> keys(GetParam());
  std::iota(keys.begin(), keys.end(), 0);
  const std::vector<float> rows(keys.size() * 16, 1);
  server.freeze();
  const std::int64_t heap_before = heap_bytes();
  const std::int64_t resident_before = ProcessMemory(getpid()).resident;
  {
    const InterruptCheck until_it_waits_for_room([] { return true; });
    for (Rpc write = table.add(keys, rows); !write.ready() || write.wait().ok();)
      write = table.add(keys, rows);
  }
  std::cout << "the backlog holds " << (heap_bytes() - heap_before) / one_mib << " MiB\n";
  EXPECT_THAT(heap_bytes() - heap_before,
              testing::AllOf(testing::Gt(limit / 2), testing::Lt(limit)));
  server.thaw();
  worker.flush().wait().value();
  EXPECT_LT(ProcessMemory(getpid()).resident - resident_before, limit / 4);
}

INSTANTIATE_TEST_SUITE_P(Shards, SmallWritesToAFrozenServer, testing::Values(1, 8));

struct AServerAtItsAddressSpaceCap : testing::Test, OneServer {
  Result<Worker> connect(const char* transport) const {
    return join({.scheduler = address, .transport = transport, .timeout = 20s});
  }

  void allow(std::int64_t more_bytes) const {
    const auto bytes = static_cast<rlim_t>(ProcessMemory(server.pid()).mapped + more_bytes);
    const rlimit limit{bytes, RLIM_INFINITY};
    ASSERT_EQ(prlimit(server.pid(), RLIMIT_AS, &limit, nullptr), 0);
  }

  /// Puts rows until that fails, and returns how many went in.
  static std::uint64_t fill(const Table& table) {
    std::vector<Key> keys(16);
    const std::vector<float> rows(keys.size() * table.definition().dim, 1);
    for (Key stored = 0;; stored += keys.size()) {
      std::iota(keys.begin(), keys.end(), stored);
      const Status status = table.put(keys, rows).wait();
      if (status.ok()) continue;
      EXPECT_TRUE(fails(status, Code::out_of_memory, "memory"));
      return stored;
    }
  }

  Worker worker = connect("auto").value();
};

TEST_F(AServerAtItsAddressSpaceCap, CanStillBeJoinedSavedAndCleared) {
  allow(96 * one_mib);
  const Table table = worker.table({.name = "t", .dim = 1024}).value();
  const std::uint64_t stored = fill(table);
  ASSERT_GT(stored, 0);
  for (int number = 0;; ++number) {  // Smaller tables take what is left.
    const auto other = worker.table({.name = std::to_string(number), .dim = 1024});
    if (!other.ok()) {
      EXPECT_TRUE(fails(other, Code::out_of_memory, "memory"));
      break;
    }
    fill(other.value());
  }
  std::vector<Key> keys(8192);
  std::iota(keys.begin(), keys.end(), 0);
  Slots slots = worker.slots(keys.size(), 1024).value();
  EXPECT_TRUE(succeeds(table.pull(keys, slots, {.create = false}).wait()));

  const Scratch folder;
  const auto rescuer = connect("shm");
  EXPECT_TRUE(succeeds(rescuer));
  for (int save = 0; save < 3; ++save)
    EXPECT_TRUE(succeeds(worker.save(folder / std::to_string(save)).wait()));
  EXPECT_EQ(table.count().value(), stored);
  EXPECT_TRUE(succeeds(table.clear().wait()));
  EXPECT_GT(fill(table), 0);
}

TEST_F(AServerAtItsAddressSpaceCap, WithNothingInReserveNamesMemoryInEveryError) {
  const Table table = worker.table({.name = "t", .dim = 1}).value();
  allow(one_mib / 4);
  const Scratch folder;
  EXPECT_TRUE(fails(worker.save(folder / "ckpt").wait(), Code::out_of_memory, "memory"));
  EXPECT_TRUE(fails(connect("shm"), Code::out_of_memory, "memory"));
}

}  // namespace
}  // namespace shardwire
