#include <shardwire/testing/harness.hpp>

#include <future>

#include "actors/scheduler/rebalance.hpp"
#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

Floats numbers_of(const Keys& keys) { return {keys.begin(), keys.end()}; }

/// Two servers, and a table in which each key's row holds that key.
struct Resizing : testing::Test {
  explicit Resizing(const Settings& settings = {.partitions = 12, .chunk_bytes = 64})
      : job({.servers = 2, .settings = settings}) {
    table.put(keys, numbers_of(keys)).wait().value();
  }

  void expect_every_row() const {
    EXPECT_EQ(table.count().value(), keys.size());
    EXPECT_EQ(pull(table, keys), numbers_of(keys));
  }

  Harness job;
  Table table = job.worker(0).table({.name = "t", .dim = 1, .routing = ByModulo{}}).value();
  Keys keys = first_keys(240);
};

TEST_F(Resizing, ADrainedServerEndsWellAndIsNotMissed) {
  job.drain("server 0").wait().value();
  job.run_for(1s);
  EXPECT_TRUE(job.outcome("server 0").value_or(Status(Code::pending, "")).ok());
  EXPECT_TRUE(job.worker(0).dead_nodes().value().empty());
  expect_every_row();
  EXPECT_TRUE(fails(job.drain("server 0").wait(), Code::not_found, "no server 0"));
  EXPECT_TRUE(fails(job.drain("server 1").wait(), Code::refused, "no other server"));
}

TEST_F(Resizing, AnUpdateThatIsReroutedLateDoesNotLowerTheSavedStepCount) {
  const Worker& worker = job.worker(0);
  const Table adam =
      worker.table({.name = "adam", .dim = 1, .optimizer = Adam{}, .routing = ByModulo{}}).value();
  const Floats gradient{1};
  const Rpc first = adam.update(Keys{0}, gradient);
  const Message late = job.expect("worker 0", "server 0", &wire::Header::has_batch);
  Harness::hold(late);
  adam.update(Keys{1}, gradient).wait().value();
  const Rpc drain = job.drain("server 0");
  job.run_for(1s);
  job.release(late);
  wait_all(std::array{first, drain}).value();

  worker.save("ckpt").wait().value();
  worker.load("ckpt").value();
  const Rpc third = adam.update(Keys{0}, gradient);
  EXPECT_EQ(job.expect("worker 0", "server 1", &wire::Header::has_batch).header().batch().step(),
            3);
}

TEST_F(Resizing, ARollingRestartLosesNothing) {
  for (const char* server : {"server 0", "server 1"}) {
    job.drain(server).wait().value();
    job.restart(server).value();
    job.run_for(1s);
  }
  expect_every_row();
}

TEST_F(Resizing, ResizesThatOverlapAllTakeEffect) {
  job.add_server();
  job.add_server();
  job.expect("scheduler", "server 2", &wire::Header::has_expect_rows);
  wait_all(std::vector{job.drain("server 0"), job.drain("server 1")}).value();
  expect_every_row();
}

TEST_F(Resizing, ATargetThatDiesBeforeItTakesOverCostsNothing) {
  for (const auto last_request : {&wire::Header::has_send_rows, &wire::Header::has_seal_move}) {
    const std::string target = job.add_server();
    job.expect("scheduler", "server 0", last_request);
    job.kill(target);
    table.add(keys, Floats(keys.size(), 0)).wait().value();
    job.run_for(2s);
    EXPECT_TRUE(job.worker(0).dead_nodes().value().empty());
    expect_every_row();
  }
}

TEST_F(Resizing, ATargetThatFreezesHoldsUpCallsForASecondAtMost) {
  const std::string target = job.add_server();
  job.expect("scheduler", "server 0", &wire::Header::has_seal_move);
  job.freeze(target);
  job.run_for(10ms);
  table.add(keys, Floats(keys.size(), 0), {1100ms}).wait().value();
  job.thaw(target);
  job.drain("server 0").wait().value();
  expect_every_row();
}

TEST_F(Resizing, AReplacementTakesThePartitionsThatItsServerHadComeToOwn) {
  job.add_server();
  job.drain("server 0").wait().value();
  job.run_for(1s);
  job.worker(0).save("/saved").wait().value();
  job.restart("server 2").value();
  job.run_for(2s);
  Floats rows(keys.size());
  EXPECT_TRUE(fails(table.pull(keys, rows).wait(), Code::data_lost, "load a checkpoint"));
  EXPECT_TRUE(fails(job.drain("server 2").wait(), Code::data_lost, "load a checkpoint"));
  job.worker(0).load("/saved").value();
  job.drain("server 2").wait().value();
  expect_every_row();
}

TEST_F(Resizing, ASourceThatDiesFailsItsDrain) {
  const Rpc drain = job.drain("server 0");
  job.expect("server 0", "server 1", &wire::Header::has_moved_rows);
  job.kill("server 0");
  EXPECT_TRUE(fails(drain.wait(), Code::unreachable, "lost server 0"));
  EXPECT_EQ(pull(table, {1, 3}), (Floats{1, 3}));
}

TEST_F(Resizing, ADrainOutlastsAnyNumberOfClears) {
  const Rpc drain = job.drain("server 0");
  for (int clears = 0; clears < 12; ++clears) {
    const Message seal = job.expect("scheduler", "server 0", &wire::Header::has_seal_move);
    Harness::hold(seal);
    const Rpc clear = table.clear();
    const Message request = job.expect("worker 0", "server 0", &wire::Header::has_clear_rows);
    // Both wait at the frozen server, so that the seal comes while the table is being cleared.
    job.freeze("server 0");
    job.release(request);
    job.run_for(1ms);
    job.release(seal);
    job.run_for(1ms);
    job.thaw("server 0");
    clear.wait().value();
  }
  table.put(keys, numbers_of(keys)).wait().value();
  drain.wait().value();
  expect_every_row();
}

TEST_F(Resizing, AServerThatAWorkerCannotReachIsTurnedAway) {
  const std::string server = job.add_server();
  job.partition(server, "worker 0");
  job.run_for(30s);
  EXPECT_TRUE(fails(job.outcome(server).value_or(Status()), Code::refused,
                    "cannot add server 2: worker 0"));
  expect_every_row();
}

TEST_F(Resizing, ABarrierOfAllServersNeedsACountOnceOneWasAdded) {
  job.add_server();
  job.run_for(1s);
  EXPECT_TRUE(fails(job.worker(0).barrier("b", {.roles = {Role::server, Role::worker}}).wait(),
                    Code::invalid_argument, "give a count"));
}

TEST_F(Resizing, AnEvictionLimitStaysTheTablesAndMovedRowsKeepTheirAges) {
  const Table limited =
      job.worker(0)
          .table({.name = "limited", .dim = 1, .routing = ByModulo{}, .evict = LeastRecent{120}})
          .value();
  const auto use = [&](Key first, Key end) {
    for (Key key = first; key < end; ++key) limited.put(Keys{key}, Floats{1}).wait().value();
  };
  use(0, 120);
  job.add_server();
  job.drain("server 0").wait().value();
  job.drain("server 1").wait().value();
  EXPECT_EQ(limited.count().value(), 120);
  use(120, 132);
  EXPECT_EQ(limited.count().value(), 120);
  Floats rows(60);
  limited.pull(std::span(keys).subspan(72, 60), rows, {.create = false}).wait().value();
  EXPECT_EQ(rows, Floats(60, 1));
}

TEST(Resize, ADrainThatLeavesTooLittleMemoryIsRefusedBeforeAnyRowMoves) {
  Harness job({.servers = 2, .settings = {.partitions = 4, .memory_limit = 12 << 20}});
  const Table table = job.worker(0).table({.name = "t", .dim = 1024}).value();
  const Keys keys = first_keys(3400);
  pull(table, keys);
  EXPECT_TRUE(fails(job.drain("server 0").wait(), Code::out_of_memory, "the rows need at least"));
  EXPECT_EQ(job.trace().find("moved_rows"), std::string::npos);
  EXPECT_EQ(table.count().value(), keys.size());
}

TEST(Resize, AJobWhoseServersHaveServicesRefusesIt) {
  struct Silent : Service<wire::Empty, wire::Empty> {
    void on(const wire::Empty& /*request*/, const ServerCall<wire::Empty>& call) override {
      call.answer();
    }
  };
  Extensions extensions;
  extensions.add_service<Silent>(Role::server, "silent");
  Harness job({.servers = 2, .extensions = extensions});
  EXPECT_TRUE(fails(job.drain("server 0").wait(), Code::refused, "whose state cannot move"));
  const std::string added = job.add_server();
  job.run_for(1s);
  EXPECT_TRUE(
      fails(job.outcome(added).value_or(Status()), Code::refused, "whose state cannot move"));
}

/// Makes all moves that spread `owners` over the first `wanted` of 8 shards. Returns the units
/// moved.
std::size_t rebalance(std::vector<std::uint32_t>& owners, int wanted) {
  std::vector<NodeId> shards(8, {Role::server});
  for (int rank = 0; rank < 8; ++rank) shards[rank].rank = rank;
  for (std::size_t moved = 0;;) {
    const ShardMap map(static_cast<std::uint32_t>(owners.size() / 2), 8, owners);
    const Rebalance plan(map, shards, {shards.begin(), shards.begin() + wanted});
    if (plan.units.empty()) return moved;
    for (const std::uint32_t unit : plan.units) owners[unit] = plan.target.rank;
    moved += plan.units.size();
  }
}

TEST(Resize, GoingFromAnyNumberOfShardsToAnyOtherMovesNoMoreThanItMust) {
  constexpr std::uint32_t partitions = 61;
  for (int before = 1; before <= 8; ++before) {
    for (int after = 1; after <= 8; ++after) {
      const ShardMap start(partitions, before);
      std::vector<std::uint32_t> owners(start.owners().begin(), start.owners().end());
      const std::size_t moved = rebalance(owners, after);
      std::size_t changed = 0;
      for (std::size_t unit = 0; unit < owners.size(); ++unit)
        changed += owners[unit] != start.owners()[unit] ? 1 : 0;
      EXPECT_EQ(moved, changed);
      EXPECT_NEAR(static_cast<double>(moved) / 2,
                  partitions * (1 - (static_cast<double>(std::min(before, after)) /
                                     std::max(before, after))),
                  2);
      for (int shard = 0; shard < after; ++shard)
        EXPECT_NEAR(static_cast<double>(std::ranges::count(owners, shard)) / 2,
                    1.0 * partitions / after, 1);
    }
  }
}

TEST(Resize, ACheckpointThatWasSavedAfterMovesLoadsAnywhereAndIsServedInPlace) {
  const Keys keys = first_keys(100);
  Job job({.way = Way::embedded, .servers = 3});
  job.worker().load(FIXTURES "/format-2-moved").value();
  const Checkpoint saved = Checkpoint::open(FIXTURES "/format-2-moved").value();
  for (const char* name : {"by hash", "by range"}) {
    EXPECT_EQ(pull(job.worker().find_table(name).value(), keys), numbers_of(keys));
    Floats rows(keys.size());
    saved.table(name).value().pull(keys, rows).value();
    EXPECT_EQ(rows, numbers_of(keys));
  }
}

struct ResizeOverLinks : testing::TestWithParam<Way> {};

// The calls are large enough to lend their slots, and each has many chunks.
TEST_P(ResizeOverLinks, CallsThatUseTheirSlotsInPlaceStayExact) {
  constexpr std::size_t dim = 64;
  Job job({.way = GetParam(), .servers = 2, .settings = {.chunk_bytes = 65'536}});
  const Table table = job.table({.name = "t", .dim = dim, .optimizer = Sgd{.lr = 1}});
  const Keys keys = first_keys(8192);
  Slots slots = job.worker().slots(keys.size(), dim).value();
  const Floats ones(keys.size() * dim, 1);
  const auto resize =
      std::async(std::launch::async, [&] {
        for (int round = 0; round < 3; ++round) {
          job.servers.front().drain().value();
          job.servers.pop_front();
          job.servers.push_back(
              job.cluster.start_server({.scheduler = job.scheduler->address(), .add = true}));
          // It can be drained, or be counted on, only once it has joined. Its barrier waits for
          // that.
          job.servers.back().barrier("joined", {.count = 1, .roles = {Role::server}}).value();
        }
      }).share();
  for (int total = 2; resize.wait_for(0s) != std::future_status::ready; total += 2) {
    const Rpc added = table.add(keys, ones);
    std::ranges::fill(slots.values(), -1.0F);
    table.update_and_pull(keys, slots, slots).wait().value();
    added.wait().value();
    ASSERT_EQ(std::ranges::count(slots.values(), static_cast<float>(total)), std::ssize(ones));
  }
  resize.get();
  EXPECT_EQ(table.count().value(), keys.size());
}

INSTANTIATE_TEST_SUITE_P(, ResizeOverLinks, testing::Values(Way::tcp, Way::shm),
                         [](const auto& way) { return name_of(way.param); });

}  // namespace
}  // namespace shardwire
