#include <shardwire/testing/gtest.hpp>

#include <cmath>
#include <limits>
#include <thread>

#include "tests/actors/job.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;

Floats read_mirror(const Mirror& mirror, const Keys& keys) {
  Floats rows(keys.size() * mirror.dim());
  mirror.pull(keys, rows).value();
  return rows;
}

struct Mirrored : testing::Test {
  void put(const Keys& keys, float value) const {
    table.put(keys, Floats(keys.size(), value)).wait().value();
  }
  void cut_off() {
    for (const char* node : {"scheduler", "server 0", "server 1"}) job.partition("mirror", node);
  }

  TestJob job{{.servers = 2, .settings = {.token = "job", .read_token = "read"}}};
  Table table = job.worker(0).table({.name = "t", .dim = 1}).value();
  Mirror mirror = job.mirror("t").value();
};

TEST_F(Mirrored, AChangeArrivesWithinAPollAndAMissingRowReadsAsZeros) {
  put({1, 2}, 5);
  job.run_for(55ms);
  EXPECT_THAT(read_mirror(mirror, {2, 3, 1}), ElementsAre(5, 0, 5));
  EXPECT_LT(mirror.lag(), 55ms);
  EXPECT_EQ(table.count().value(), 2);
}

TEST_F(Mirrored, CutOffForAnHourItServesOnAndThenConverges) {
  put({1, 2}, 5);
  mirror.wait().value();
  cut_off();
  table.erase(Keys{1}).wait().value();
  put({2, 3}, 7);
  job.run_for(1h);
  EXPECT_THAT(read_mirror(mirror, {1, 2, 3}), ElementsAre(5, 5, 0));
  EXPECT_GE(mirror.lag(), 1h);
  EXPECT_TRUE(fails(mirror.wait({.timeout = 1s}), Code::timed_out, "the scheduler"));
  job.heal();
  ASSERT_TRUE(job.run_until([&] { return mirror.lag() < 1h; }, 10s));
  EXPECT_THAT(read_mirror(mirror, {1, 2, 3}), ElementsAre(0, 7, 7));
}

TEST_F(Mirrored, AFrozenMirrorHoldsUpNoStepLoadOrMove) {
  job.worker(0).save("/saved").wait().value();
  job.freeze("mirror");
  const auto began = job.now();
  job.worker(0).load("/saved").value();
  put({1, 2, 3}, 5);
  job.worker(0).step().wait().value();
  job.drain("server 1").wait().value();
  EXPECT_LT(job.now() - began, 1s);
  job.run_for(1min);
  EXPECT_THAT(job.worker(0).dead_nodes().value(), testing::IsEmpty());
  mirror.wait().value();
  EXPECT_THAT(read_mirror(mirror, {1, 2, 3}), Each(5));
}

TEST_F(Mirrored, ADroppedTableIsServedOnUntilOneOfItsNameAndWidthAppears) {
  put({1}, 5);
  mirror.wait().value();
  table.drop().value();
  job.run_for(10s);
  EXPECT_THAT(read_mirror(mirror, {1}), ElementsAre(5));
  EXPECT_GE(mirror.lag(), 10s);
  EXPECT_TRUE(fails(mirror.wait({.timeout = 3s}), Code::timed_out, "no such table"));
  EXPECT_TRUE(fails(table.mirror(), Code::not_found, "no such table"));

  const Table wider = job.worker(0).table({.name = "t", .dim = 2}).value();
  EXPECT_TRUE(fails(mirror.wait(), Code::conflict, "has the dim 2"));
  wider.drop().value();
  table = job.worker(0).table({.name = "t", .dim = 1, .routing = ByModulo{}}).value();
  put({2}, 7);
  mirror.wait().value();
  EXPECT_THAT(read_mirror(mirror, {1, 2}), ElementsAre(0, 7));
}

TEST_F(Mirrored, ATableThatIsMadeAnewEmptiesNoMirrorBeforeItIsLoaded) {
  put({1}, 5);
  job.worker(0).save("/saved").wait().value();
  put({1, 2}, 7);
  mirror.wait().value();
  table.drop().value();
  table = job.worker(0).table({.name = "t", .dim = 1}).value();
  EXPECT_TRUE(fails(mirror.wait({.timeout = 10s}), Code::timed_out, "new and still empty"));
  EXPECT_THAT(read_mirror(mirror, {1, 2}), Each(7));
  EXPECT_GE(mirror.lag(), 10s);
  job.worker(0).load("/saved").value();
  mirror.wait().value();
  EXPECT_THAT(read_mirror(mirror, {1, 2}), ElementsAre(5, 0));
}

TEST_F(Mirrored, RowsThatDiedWithTheirServerAreServedOnUntilTheLossIsAccepted) {
  const Keys keys = first_keys(20);
  put(keys, 5);
  mirror.wait().value();
  job.restart("server 1").value();
  EXPECT_TRUE(fails(mirror.wait({.timeout = 5s}), Code::timed_out, "lost"));
  EXPECT_THAT(read_mirror(mirror, keys), Each(5));
  job.worker(0).accept_loss().value();
  mirror.wait().value();
  EXPECT_EQ(mirror.count(), table.count().value());
  EXPECT_LT(mirror.count(), keys.size());
}

TEST_F(Mirrored, ItWaitsForAStep) {
  put({1}, 5);
  job.worker(0).step().wait().value();
  EXPECT_TRUE(fails(mirror.wait({.step = 2, .timeout = 1s}), Code::timed_out, "taken 1 steps"));
  const Keys keys{1};
  const Floats ones{1};
  const std::array calls{table.add(keys, ones), job.worker(0).step()};
  mirror.wait({.step = 2}).value();
  EXPECT_THAT(read_mirror(mirror, keys), ElementsAre(6));
}

TEST_F(Mirrored, ItsLinkCanChangeNothing) {
  put(first_keys(20), 5);
  wire::Header clear;
  clear.set_stream(16);
  clear.set_sequence(1000);
  clear.set_answered_through(999);
  clear.mutable_clear_rows();
  job.inject("mirror", "server 0", clear);
  job.expect("server 0", "mirror", &wire::Header::has_goodbye);
  wire::Header misdirected;  // A shard would hold it, and the workers' requests, for that term.
  misdirected.set_stream(10);
  misdirected.set_sequence(1);
  misdirected.mutable_locate_table();
  misdirected.mutable_addressee()->set_term(99);
  job.inject("mirror", "server 1", misdirected);
  job.expect("server 1", "mirror", &wire::Header::has_goodbye);
  wire::Header stop;
  stop.set_sequence(1);
  stop.set_stop_cluster(false);
  job.inject("mirror", "scheduler", stop);
  job.expect("scheduler", "mirror", &wire::Header::has_goodbye);
  mirror.wait().value();
  EXPECT_EQ(mirror.count(), 20);
  EXPECT_FALSE(job.outcome("scheduler"));
}

TEST(Mirrors, Int8KeepsItsErrorBoundOnAwkwardRows) {
  constexpr float largest = std::numeric_limits<float>::max();
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const std::vector<Floats> rows{{3.3F, 3.3F, 3.3F},     {0, 0, 0},       {1e30F, 1, -1},
                                 {largest, -largest, 0}, {largest, 1, 0}, {-0.5F, 0.123F, 0.25F},
                                 {1e-30F, 0, -1e-30F}};
  TestJob job;
  const Table table = job.worker(0).table({.name = "t", .dim = 3}).value();
  for (Key key = 0; key < rows.size(); ++key) table.put(Keys{key}, rows[key]).wait().value();
  table.put(Keys{99}, Floats{1, infinity, 2}).wait().value();
  const Mirror mirror = table.mirror({.dtype = MirrorDtype::int8}).value();
  for (Key key = 0; key < rows.size(); ++key) {
    const auto [low, high] = std::ranges::minmax(rows[key]);
    const Floats read = read_mirror(mirror, {key});
    for (std::size_t i = 0; i < read.size(); ++i)
      EXPECT_LE(std::abs(double{read[i]} - rows[key][i]), (double{high} - low) / 500) << key;
  }
  EXPECT_THAT(read_mirror(mirror, {99}), Each(testing::IsNan()));
}

TEST(Mirrors, OneStartsFromACheckpointWithNoJobAndFollowsItLater) {
  const Scratch scratch;
  const TableDefinition definition{.name = "t", .dim = 1};
  {
    Job earlier({.way = Way::embedded});
    earlier.table(definition).put(Keys{1, 2}, Floats{5, 6}).wait().value();
    earlier.worker().save(scratch / "saved").wait().value();
  }
  const SavedTable saved = Checkpoint::open(scratch / "saved").value().table("t").value();
  const Mirror alone = mirror(saved, MirrorDtype::bf16).value();
  EXPECT_THAT(read_mirror(alone, {1, 2, 3}), ElementsAre(5, 6, 0));
  EXPECT_TRUE(fails(alone.wait(), Code::invalid_argument, "follows no job"));

  TestJob job({.settings = {.partitions = 7}});
  job.freeze("scheduler");
  const Mirror following = job.mirror("t", {.start_from = saved}).value();
  job.run_for(1s);
  EXPECT_THAT(read_mirror(following, {1, 2, 3}), ElementsAre(5, 6, 0));
  EXPECT_TRUE(std::isinf(following.lag().count()));
  job.thaw("scheduler");
  job.worker(0).table(definition).value().put(Keys{2, 3}, Floats{7, 8}).wait().value();
  following.wait().value();
  EXPECT_THAT(read_mirror(following, {1, 2, 3}), ElementsAre(0, 7, 8));
}

/// Each row holds one value, which is its key plus a multiple of 1,000, or else zeros.
bool are_rows_whole(const Keys& keys, const Floats& rows, std::size_t dim) {
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const auto row = std::span(rows).subspan(i * dim, dim);
    if (std::ranges::count(row, row[0]) != std::ssize(row)) return false;
    if (row[0] != 0 && static_cast<Key>(row[0]) % 1000 != keys[i]) return false;
  }
  return true;
}

TEST(Mirrors, ReadersNeverSeeHalfARowOrAnotherKeysRow) {
  constexpr std::size_t dim = 48;
  const Keys keys = first_keys(500);
  Job job({.way = Way::tcp, .servers = 2});
  const Table table = job.table({.name = "t", .dim = dim});
  const Mirror mirror = table.mirror().value();
  std::atomic<int> torn = 0;
  std::atomic<int> reads = 0;
  const auto read = [&](const std::stop_token& stop, bool pools) {
    Floats rows(keys.size() * dim);
    for (; !stop.stop_requested(); ++reads) {
      (pools ? mirror.pull_bags({keys, keys}, rows) : mirror.pull(keys, rows)).value();
      torn += are_rows_whole(keys, rows, dim) ? 0 : 1;
    }
  };
  const std::array readers{std::jthread(read, false), std::jthread(read, true)};
  Floats rows(keys.size() * dim);
  for (std::size_t round = 1; round <= 40 || reads < 40; ++round) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::size_t key = i / dim;
      rows[i] = static_cast<float>((round % 1000 * 1000) + key);
    }
    table.put(keys, rows).wait().value();
    table.erase(std::span(keys).subspan(round * 7 % 400, 100)).wait().value();
    if (round % 16 == 0) table.clear().wait().value();
    mirror.wait().value();
  }
  EXPECT_EQ(torn, 0);
  EXPECT_EQ(mirror.count(), table.count().value());
}

}  // namespace
}  // namespace shardwire
