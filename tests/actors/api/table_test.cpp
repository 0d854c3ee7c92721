#include <thread>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using testing::Each;
using testing::ElementsAre;

using Tables = testing::TestWithParam<Way>;

INSTANTIATE_TEST_SUITE_P(Each, Tables, testing::Values(Way::embedded, Way::tcp, Way::sim),
                         [](const auto& each) { return name_of(each.param); });

TEST_P(Tables, ExtremeKeysRoundTripUnderEveryRouting) {
  const Keys keys{0, Key{1} << 63U, ~Key{1}, ~Key{0}};
  const Floats rows{1, 2, 3, 4};
  for (const int shards : {1, 3, 7}) {
    Job job({.way = GetParam(), .servers = shards});
    for (const Routing& routing :
         std::vector<Routing>{ByHash{}, ByModulo{}, ByRange{}, ByRange{5, 9}}) {
      const Table table = job.table({.name = "t", .dim = 1, .routing = routing});
      table.put(keys, rows).wait().value();
      EXPECT_EQ(pull(table, keys), rows);
      EXPECT_EQ(table.count().value(), 4);
      table.drop().value();
    }
  }
}

TEST_P(Tables, APullKeepsTheCallersOrderAndRepeats) {
  Job job({.way = GetParam(), .servers = 3});
  const Table table = job.table({.name = "t", .dim = 1});
  table.put(Keys{2, 9, 2}, Floats{0, 90, 20}).wait().value();
  EXPECT_THAT(pull(table, {9, 2, 9}), ElementsAre(90, 20, 90));
}

TEST_P(Tables, AKeyRepeatedAcrossChunksTakesOneSummedStep) {
  Job job({.way = GetParam(), .settings = {.chunk_bytes = 4}});
  const Table table =
      job.table({.name = "t", .dim = 1, .optimizer = Adagrad{.lr = 1, .initial_accumulator = 16}});
  table.update(Keys{7, 1, 2, 7}, Floats{1, 0, 0, 2}).wait().value();
  EXPECT_FLOAT_EQ(pull(table, {7}).at(0), -3.0F / 5);
}

TEST_P(Tables, NoKeysAtAllIsOk) {
  Job job({.way = GetParam(), .servers = 3});
  const Table table = job.table({.name = "t", .dim = 4});
  Floats none;
  Slots slots = job.worker().slots(0, 4).value();
  EXPECT_TRUE(succeeds(wait_all(std::array{
      table.pull({}, none), table.pull({}, slots), table.put({}, none), table.add({}, none),
      table.update({}, none), table.update_and_pull({}, none, none), table.erase({})})));
  EXPECT_EQ(slots.status(), Code::ok);
}

TEST_P(Tables, ACallLargerThanAllCreditArrivesWholeAndInPlace) {
  Job job({.way = GetParam()});
  const Table table = job.table({.name = "t", .dim = 64, .optimizer = Sgd{.lr = 1}});
  const Keys keys = first_keys(70'000);
  Floats values(keys.size() * 64);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  table.update_and_pull(keys, values, values).wait().value();
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < values.size(); ++i)
    wrong += values[i] == -static_cast<float>(i) ? 0 : 1;
  EXPECT_EQ(wrong, 0);
}

TEST(Table, BadArgumentsAreNamedAndChangeNothing) {
  Job job({});
  const Table table = job.table({.name = "items", .dim = 2});
  const Keys keys{1, 2};
  Floats three(3);
  Floats four(4);
  Slots too_few = job.worker().slots(1, 2).value();
  Slots too_wide = job.worker().slots(2, 3).value();
  std::array<std::uint8_t, 1> found{};
  const Code bad = Code::invalid_argument;
  EXPECT_TRUE(
      fails(table.pull(keys, three).wait(), bad, R"(table "items": 2 keys of dim 2 need 4)"));
  EXPECT_TRUE(fails(table.update(keys, three).wait(), bad, "the input has 3"));
  EXPECT_TRUE(fails(table.update_and_pull(keys, four, three).wait(), bad, "the output has 3"));
  EXPECT_TRUE(fails(table.pull(keys, too_few).wait(), bad, "1 slots of dim 2"));
  EXPECT_TRUE(fails(table.put(keys, too_wide).wait(), bad, "2 slots of dim 3"));
  EXPECT_TRUE(fails(table.pull(keys, four, {.found = found}).wait(), bad, "found flags"));
  EXPECT_TRUE(fails(table.set_learning_rate(-1), bad, "learning rate"));
  EXPECT_TRUE(fails(job.worker().slots(1, 0), bad, "dim is 0"));
  EXPECT_TRUE(fails(job.worker().table({.name = "flat", .dim = 0}), bad, "dim is 0"));
  EXPECT_TRUE(fails(job.worker().find_table("nope"), Code::not_found, R"("nope")"));
  EXPECT_EQ(too_few.status(), bad);
  EXPECT_EQ(table.count().value(), 0);
  EXPECT_EQ(job.worker().tables().value().size(), 1);
}

TEST(Table, AnotherDefinitionIsAConflictThatShowsBoth) {
  Job job({.workers = 2});
  job.table({.name = "t", .dim = 2});
  const auto other = job.workers[1].table({.name = "t", .dim = 3});
  EXPECT_TRUE(fails(other, Code::conflict, "dim=2"));
  EXPECT_TRUE(fails(other, Code::conflict, "dim=3"));
  EXPECT_EQ(job.workers[1].find_table("t").value().definition().dim, 2);
}

TEST(Table, CanBeListedClearedAndDropped) {
  Job job({.servers = 2, .workers = 2});
  const Table b = job.table({.name = "b", .dim = 1});
  const Table a = job.table({.name = "a", .dim = 2});
  const Table others_b = job.workers[1].find_table("b").value();
  EXPECT_THAT(job.workers[1].tables().value(), ElementsAre(a.definition(), b.definition()));
  pull(a, {1, 2, 3});
  pull(b, {1, 2});
  a.clear().wait().value();
  EXPECT_EQ(a.count().value(), 0);
  EXPECT_EQ(others_b.count().value(), 2);

  b.drop().value();
  const Table new_b = job.table({.name = "b", .dim = 5});
  const Status stale = others_b.add(Keys{1, 2, 3, 4}, Floats(4)).wait();
  EXPECT_TRUE(fails(stale, Code::not_found, "dropped"));
  EXPECT_FALSE(stale.may_have_applied());
  EXPECT_TRUE(fails(b.drop(), Code::not_found));
  EXPECT_EQ(new_b.count().value(), 0);
}

TEST(Table, AFullShardSaysWhetherOthersTookTheirPart) {
  Job job({.servers = 2});
  const Table table =
      job.table({.name = "t", .dim = 1, .routing = ByModulo{}, .max_rows_per_shard = 1});
  const Status refused = table.put(Keys{0, 2}, Floats{1, 1}).wait();
  EXPECT_TRUE(fails(refused, Code::limit_reached, "server 0"));
  EXPECT_FALSE(refused.may_have_applied());
  EXPECT_TRUE(table.put(Keys{0, 2, 1}, Floats{1, 1, 1}).wait().may_have_applied());
  EXPECT_EQ(table.count().value(), 1);
}

TEST(Table, OpeningNamesTheShardThatHoldsItUp) {
  Job job({.way = Way::tcp, .servers = 2});
  const TableDefinition definition{.name = "t", .dim = 1};
  {
    const auto thaw = job.freeze_shard();
    EXPECT_TRUE(fails(job.worker().table(definition, {std::chrono::seconds(1)}), Code::timed_out,
                      "server 1"));
  }
  EXPECT_EQ(job.table(definition).count().value(), 0);
}

TEST(Table, AdamCountsItsStepsAcrossHandles) {
  Job job({});
  const TableDefinition definition{.name = "t", .dim = 1, .optimizer = Adam{.lr = 0.5F}};
  for (int step = 0; step < 4; ++step)
    job.table(definition).update(Keys{1}, Floats{3}).wait().value();
  // Under a constant gradient, every corrected step is the learning rate.
  EXPECT_NEAR(pull(job.table(definition), {1}).at(0), -2, 1e-4);
}

TEST(Table, ThreadsThatCompeteForRoomDoNotTimeOutEarly) {
  Job job({.way = Way::embedded, .servers = 2, .settings = {.in_flight_bytes = 1}});
  const Table table = job.table({.name = "t", .dim = 1});
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int call = 0; call < 1500; ++call)
        EXPECT_TRUE(succeeds(table.add(first_keys(4), Floats(4)).wait()));
    });
  }
}

TEST(Table, ManyThreadsOfManyWorkersLoseNoAdd) {
  Job job({.way = Way::tcp, .servers = 2, .workers = 2, .settings = {.in_flight_bytes = 8000}});
  const Keys keys = first_keys(20);
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (std::size_t i = 0; i < 6; ++i) {
    threads.emplace_back([&keys, &worker = job.workers[i % 2]] {
      const Table table = worker.table({.name = "t", .dim = 1}).value();
      for (int call = 0; call < 300; ++call) {
        const Floats ones(keys.size(), 1);
        const Rpc rpc = table.add(keys, ones);
        if (call % 3 == 0) rpc.wait().value();
      }
      worker.flush().wait().value();
    });
  }
  threads.clear();
  EXPECT_THAT(pull(job.worker().find_table("t").value(), keys), Each(1800));
}

}  // namespace
}  // namespace shardwire
