// Admission, eviction, 16-bit rows and the memory limit, in whole jobs.
#include <numeric>
#include <random>

#include "actors/shard/write_clock.hpp"
#include "tests/actors/job.hpp"
#include "tests/actors/warnings.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using RowMap = std::map<Key, Floats>;

Keys keys_from(Key first, std::size_t count) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

/// Each key's gradient is its own number, so a row shows whose gradients it has had.
void update_by_key(const Table& table, const Keys& keys) {
  Floats gradients;
  for (const Key key : keys)
    gradients.insert(gradients.end(), table.definition().dim, static_cast<float>(key));
  table.update(keys, gradients).wait().value();
}

RowMap rows_and_states(const auto& table) {
  const std::size_t width = table.definition().dim + optimizer_state_width(table.definition());
  RowMap all;
  for (Cursor cursor; !cursor.done();) {
    const auto [keys, rows] = table.scan_with_optimizer_state(cursor).value();
    for (std::size_t i = 0; i < keys.size(); ++i)
      all[keys.data()[i]].assign(rows.data() + (i * width), rows.data() + ((i + 1) * width));
  }
  return all;
}

std::ptrdiff_t rows_among(const Table& table, const Keys& keys) {
  Floats rows(keys.size() * table.definition().dim);
  std::vector<std::uint8_t> found(keys.size());
  table.pull(keys, rows, {.create = false, .found = found}).wait().value();
  return std::ranges::count(found, 1);
}

TEST(BoundedTables, AnEvictedKeyMustBeAdmittedAgainAndStartsAfresh) {
  Job job({});
  const Table table = job.table({.name = "t",
                                 .dim = 1,
                                 .optimizer = Adagrad{.lr = 1},
                                 .admit = MinCount{2},
                                 .evict = LeastRecent{1}});
  for (int time = 0; time < 4; ++time) update_by_key(table, {3});
  update_by_key(table, {5, 5});  // One appearance.
  EXPECT_EQ(rows_among(table, {3}), 1);
  update_by_key(table, {5});
  update_by_key(table, {3});
  EXPECT_EQ(rows_and_states(table), (RowMap{{5, {-1, 25}}}));
  update_by_key(table, {3});
  EXPECT_EQ(rows_and_states(table), (RowMap{{3, {-1, 9}}}));
}

TEST(BoundedTables, EvaluationChangesNoByteOfACheckpoint) {
  const Scratch scratch;
  Job job({.servers = 2});
  const Table table =
      job.table({.name = "t", .dim = 2, .admit = MinCount{2}, .evict = LeastFrequent{50}});
  for (Key first = 0; first < 200; first += 20) update_by_key(table, keys_from(first, 40));
  const auto saved_bytes = [&](const std::string& name) {
    job.worker().save(scratch / name).wait().value();
    const Checkpoint saved = Checkpoint::open(scratch / name).value();
    EXPECT_EQ(saved.tables().front().row_counts().lookups, 0);
    std::string bytes;  // All up to the checksums, which depend on the file's random id.
    for (const Checkpoint::File& file : saved.files()) {
      const std::uint64_t end = ReadStream::open(map_file(file.path).value()).value().end();
      bytes += read_file(file.path).substr(0, end);
    }
    return bytes;
  };
  const std::string before = saved_bytes("before");
  for (int time = 0; time < 3; ++time) EXPECT_EQ(rows_among(table, keys_from(0, 5000)), 50);
  EXPECT_TRUE(saved_bytes("after") == before);
  update_by_key(table, {4999});
  EXPECT_FALSE(saved_bytes("trained") == before);
}

TEST(BoundedTables, ARowWithStagedGradientsStaysUntilTheStep) {
  Job job({.workers = 2});
  const TableDefinition definition{.name = "t",
                                   .dim = 1,
                                   .optimizer = Sgd{.lr = 1},
                                   .consistency = Consistency::synchronous,
                                   .evict = LeastRecent{4}};
  const Table table = job.table(definition);
  const Table other = job.workers[1].table(definition).value();
  table.put(Keys{1, 2}, Floats{100, 200}).wait().value();
  update_by_key(table, {1});
  update_by_key(other, {2});
  pull(table, keys_from(10, 1000));
  EXPECT_EQ(table.count().value(), 4);
  wait_all(std::array{job.workers[0].step(), job.workers[1].step()}).value();
  EXPECT_THAT(pull(table, {1, 2}), testing::ElementsAre(99, 198));
  update_by_key(table, keys_from(10, 1000));
  wait_all(std::array{job.workers[0].step(), job.workers[1].step()}).value();
  EXPECT_EQ(rows_among(table, keys_from(0, 2000)), 4);
}

TEST(BoundedTables, IdleRowsGoWithoutAnyCall) {
  Job job({.servers = 2});
  const Table table = job.table({.name = "t", .dim = 1, .evict = Idle{.seconds = 2}});
  pull(table, first_keys(5000));
  job.cluster.simulation().run_for(1900ms);
  pull(table, first_keys(10));
  EXPECT_EQ(rows_among(table, first_keys(5000)), 5000);
  job.cluster.simulation().run_for(800ms);
  EXPECT_EQ(rows_among(table, first_keys(5000)), 10);
}

TEST(BoundedTables, ARowThatIsOnlyPulledIsNotIdleOnAShardThatGetsFewWrites) {
  Job job({.servers = 2});
  const Table table =
      job.table({.name = "t", .dim = 1, .routing = ByModulo{}, .evict = Idle{.steps = 5}});
  table.put(Keys{1}, Floats{7}).wait().value();
  for (Key step = 0; step < 30; ++step) {
    ASSERT_THAT(pull(table, {1}), testing::ElementsAre(7));
    update_by_key(table, {step % 10 == 0 ? 3U : 2U});
  }
}

TEST(BoundedTables, AMergeBringsCountsAndLeavesEveryRowEvictable) {
  const Scratch scratch;
  const TableDefinition definition{
      .name = "t", .dim = 1, .admit = MinCount{1}, .evict = LeastRecent{100'000}};
  Job before({});
  const Table old = before.table(definition);
  // One batch gets the age at which its word, on the other table's clock, is 0.
  for (Key first = 0; first < 20 * 4096; first += 4096)
    old.put(keys_from(first, 4096), Floats(4096)).wait().value();
  pull(old, {0});
  update_by_key(before.table({.name = "u", .dim = 1, .admit = MinCount{2}}), keys_from(0, 4096));
  before.worker().save(scratch / "ckpt").wait().value();

  Job job({});
  const Table table = job.table({.name = "t", .dim = 1, .evict = LeastRecent{2000}});
  const Table counted = job.table({.name = "u", .dim = 1, .admit = MinCount{2}});
  pull(table, {1'000'000});
  job.worker().load(scratch / "ckpt", {.merge = true}).value();
  job.cluster.simulation().run_for(10ms);
  EXPECT_EQ(table.count().value(), 2000);
  update_by_key(counted, keys_from(4000, 200));
  EXPECT_EQ(counted.count().value(), 96);
}

TEST(WriteClock, FollowsTheFastestWorkerAndIgnoresWhereNumbersStart) {
  WriteClock clock;
  EXPECT_EQ(clock.note(0, 1'000'000), 1);
  EXPECT_EQ(clock.note(1, 1), 0);
  EXPECT_EQ(clock.note(0, 1'000'000), 0);  // Another chunk of the same call.
  EXPECT_EQ(clock.note(1, 6), 5);          // Its other calls had no keys for this shard.
  EXPECT_EQ(clock.note(1, 5), 0);
  EXPECT_EQ(clock.note(0, 1'000'005), 0);
  EXPECT_EQ(clock.note(1, std::uint64_t{1} << 50U), 1);  // A replacement.
}

struct AcrossShardCounts : testing::Test {
  /// Trains on 2 shards and saves, and then loads on 3.
  Table move(const TableDefinition& definition, const std::function<void(const Table&)>& train) {
    Job before({.servers = 2});
    train(before.table(definition));
    before.worker().save(scratch / "ckpt").wait().value();
    after.cluster.simulation().run_for(100s);
    after.worker().load(scratch / "ckpt").value();
    return after.table(definition);
  }

  Scratch scratch;
  Job after{{.servers = 3}};
};

TEST_F(AcrossShardCounts, FrequenciesCarryOverAndSoDoTheCountsOfKeysWithoutRows) {
  const Table table =
      move({.name = "t", .dim = 1, .admit = MinCount{2}, .evict = LeastFrequent{3000}},
           [](const Table& old) {
             for (int time = 0; time < 9; ++time) update_by_key(old, keys_from(0, 500));
             for (int time = 0; time < 2; ++time) update_by_key(old, keys_from(1000, 2000));
             update_by_key(old, keys_from(5000, 100));
           });
  EXPECT_EQ(table.count().value(), 2500);
  update_by_key(table, keys_from(5000, 200));
  EXPECT_EQ(rows_among(table, keys_from(5000, 200)), 100);
  for (Key first = 10'000; first < 20'000; first += 100)
    update_by_key(table, keys_from(first, 200));
  EXPECT_EQ(rows_among(table, keys_from(0, 500)), 500);
  EXPECT_EQ(rows_among(table, keys_from(1000, 2000)), 0);
}

TEST_F(AcrossShardCounts, RecencyCarriesOver) {
  const Table table =
      move({.name = "t", .dim = 1, .evict = LeastRecent{900}}, [](const Table& old) {
        for (const Key first : {400, 0, 200}) pull(old, keys_from(first, 200));
      });
  pull(table, keys_from(1000, 400));
  EXPECT_EQ(rows_among(table, keys_from(0, 400)), 400);
  EXPECT_EQ(rows_among(table, keys_from(400, 200)), 100);
}

TEST_F(AcrossShardCounts, AgesCarryOverThoughTheStepsStartAgain) {
  const Table table = move({.name = "t", .dim = 1, .evict = Idle{.steps = 20, .seconds = 50}},
                           [](const Table& old) {
                             for (Key step = 0; step < 100; ++step)
                               update_by_key(old, keys_from(step * 30, 30));
                           });
  for (Key step = 100; step < 110; ++step) {
    EXPECT_EQ(rows_among(table, first_keys(4000)), 21 * 30);
    EXPECT_EQ(rows_among(table, keys_from((step - 21) * 30, 30)), 30);
    update_by_key(table, keys_from(step * 30, 30));
  }
}

TEST(BoundedTables, NoEvictedRowComesBackAndNoRowHasAnothersState) {
  const Scratch scratch;
  Job job({.servers = 2, .settings = {.partitions = 4}});
  const Table table = job.table({.name = "t",
                                 .dim = 256,
                                 .optimizer = Sgd{.lr = 1, .momentum = 0.5F},
                                 .evict = LeastRecent{3000}});
  Key next = 1;
  const auto add_new_rows = [&](std::size_t count) {
    update_by_key(table, keys_from(std::exchange(next, next + count), count));
  };
  add_new_rows(3000);
  for (int round = 0; round < 3; ++round) {
    const Rpc save = job.worker().save(scratch / "ckpt", {.incremental = true});
    const Key next_at_start = next;
    while (!save.ready()) add_new_rows(20);
    EXPECT_GT(next, next_at_start + 20);
    for (const auto& [key, values] :
         rows_and_states(Checkpoint::open(scratch / "ckpt").value().tables().front())) {
      ASSERT_EQ(values.front(), -static_cast<float>(key));
      ASSERT_EQ(values.back(), static_cast<float>(key));
    }
    add_new_rows(1000);
  }
  job.worker().save(scratch / "ckpt", {.incremental = true}).wait().value();
  EXPECT_EQ(Checkpoint::open(scratch / "ckpt").value().files().size(), 2 * 4);
  const RowMap saved = rows_and_states(table);
  job.worker().load(scratch / "ckpt").value();
  EXPECT_TRUE(rows_and_states(table) == saved);
}

TEST(BoundedTables, ALoadUnderALowerLimitKeepsTheRecentRowsAndWarnsOfCountsThatDoNotFit) {
  const Scratch scratch;
  Job before({});
  const Table old =
      before.table({.name = "t", .dim = 1, .admit = MinCount{1}, .evict = LeastRecent{500'000}});
  for (Key first = 0; first < 150'000; first += 500) update_by_key(old, keys_from(first, 500));
  before.worker().save(scratch / "ckpt").wait().value();
  Job job({.settings = {.log_level = "warn"}});
  const Table table = job.table(
      {.name = "t", .dim = 1, .admit = MinCount{1, 1 << 20}, .evict = LeastRecent{10'000}});
  EXPECT_THAT(warnings_during([&] { job.worker().load(scratch / "ckpt").value(); }),
              testing::HasSubstr("start afresh"));
  job.cluster.simulation().run_for(1ms);
  EXPECT_EQ(rows_among(table, keys_from(120'000, 30'000)), 10'000);
  EXPECT_EQ(table.count().value(), 10'000);
}

/// Steps `first` to `end` of a synchronous run, whose gradients depend on the rows.
void train_narrow_rows(Job& job, const TableDefinition& definition, int first, int end) {
  for (int step = first; step < end; ++step) {
    std::vector<Rpc> steps;
    for (const Worker& worker : job.workers) {
      std::mt19937 random((step * 2) + worker.rank());
      Keys keys(60);
      for (Key& key : keys) key = random() % 200;
      const Table table = worker.table(definition).value();
      Floats gradients = pull(table, keys);
      for (float& gradient : gradients) gradient += 0.1F;
      table.update(keys, gradients).wait().value();
      steps.push_back(worker.step());
    }
    wait_all(steps).value();
  }
}

TableDefinition narrow_table(Dtype dtype, Optimizer optimizer) {
  return {.name = dtype == Dtype::bf16 ? "bf16" : "fp16",
          .dim = 5,
          .optimizer = std::move(optimizer),
          .init = Normal{},
          .consistency = Consistency::synchronous,
          .dtype = dtype,
          .state_dtype = Dtype::bf16,
          .admit = MinCount{2, 1 << 15},
          .evict = LeastFrequent{1000}};
}

TEST(NarrowRows, GiveTheSameBitsOnAnyShardCountInFilesAndAfterAResume) {
  for (TableDefinition definition :
       {narrow_table(Dtype::bf16, Sgd{}), narrow_table(Dtype::fp16, RowWiseAdam{})}) {
    const Scratch scratch;
    Job unbroken({.workers = 2});
    train_narrow_rows(unbroken, definition, 0, 12);
    const RowMap expected = rows_and_states(unbroken.table(definition));

    definition.storage = Storage::files;
    Job first({.servers = 5,
               .workers = 2,
               .settings = {.data_dir = scratch / "data", .chunk_bytes = 100}});
    train_narrow_rows(first, definition, 0, 4);
    first.worker().save(scratch / "ckpt").wait().value();
    Job second({.servers = 2, .workers = 2, .settings = {.data_dir = scratch / "data"}});
    second.worker().load(scratch / "ckpt").value();
    train_narrow_rows(second, definition, 4, 12);
    EXPECT_EQ(rows_and_states(second.table(definition)), expected);
  }
}

// The fixture was saved from 2 shards, after step 4 and incrementally after step 6. Never
// regenerate it.
TEST(NarrowRows, Format2StaysReadableWithItsCounts) {
  const std::array definitions{narrow_table(Dtype::bf16, Ftrl{.l1 = 0.01F}),
                               narrow_table(Dtype::fp16, AdamW{})};
  const JobPlan plan{.servers = 3, .workers = 2, .settings = {.partitions = 8}};
  Job unbroken(plan);
  Job resumed(plan);
  resumed.worker().load(FIXTURES "/format-2-rows").value();
  const Checkpoint saved = Checkpoint::open(FIXTURES "/format-2-rows").value();
  EXPECT_TRUE(succeeds(saved.verify()));
  for (const TableDefinition& definition : definitions) {
    train_narrow_rows(unbroken, definition, 0, 6);
    const SavedTable table = saved.table(definition.name).value();
    EXPECT_EQ(rows_and_states(table), rows_and_states(unbroken.table(definition)));
    EXPECT_EQ(table.row_counts().admissions, table.count());
    for (Job* job : {&unbroken, &resumed}) train_narrow_rows(*job, definition, 6, 9);
    EXPECT_EQ(rows_and_states(resumed.table(definition)),
              rows_and_states(unbroken.table(definition)));
  }
}

TEST(MemoryLimit, RefusesNewRowsButServesSavesAndFrees) {
  const Scratch scratch;
  Job job({.settings = {.shards = 2, .memory_limit = 8 << 20}});
  const Table table = job.table({.name = "items", .dim = 256, .optimizer = Sgd{.lr = 1}});
  const auto fill = [&] {
    const Floats rows(100 * 256);
    Status status;
    for (Key first = 0; status.ok(); first += 100)
      status = table.put(keys_from(first, 100), rows).wait();
    EXPECT_TRUE(fails(status, Code::out_of_memory, "table \"items\""));
    EXPECT_TRUE(fails(status, Code::out_of_memory, "raise --memory-limit"));
    return table.count().value();
  };
  const std::uint64_t rows = fill();
  EXPECT_THAT(rows * 1024, testing::AllOf(testing::Gt(5 << 20), testing::Le(8 << 20)));
  update_by_key(table, {7});
  job.worker().save(scratch / "ckpt").wait().value();
  table.clear().wait().value();
  EXPECT_EQ(fill(), rows);
  job.worker().load(scratch / "ckpt").value();
  EXPECT_EQ(pull(table, {7}).front(), -7);

  Job smaller({.settings = {.memory_limit = 2 << 20}});
  const Table old = smaller.table(table.definition());
  update_by_key(old, {9});
  EXPECT_TRUE(
      fails(smaller.worker().load(scratch / "ckpt"), Code::out_of_memory, "table \"items\""));
  EXPECT_EQ(pull(old, {9}).front(), -9);
}

TEST(MemoryLimit, AFullServerLoadsWhatItSavedAndStepsTheRowsThatItHas) {
  const Scratch scratch;
  Job job({.settings = {.memory_limit = 6 << 20}});
  const Table table = job.table(
      {.name = "t", .dim = 1, .optimizer = Sgd{.lr = 1}, .consistency = Consistency::synchronous});
  Key next = 0;
  while (table.put(keys_from(next, 1000), Floats(1000)).wait().ok()) next += 1000;
  job.worker().save(scratch / "ckpt").wait().value();
  table.update(keys_from(next - 1000, 100'000), Floats(100'000, 1)).wait().value();
  EXPECT_TRUE(fails(job.worker().step().wait(), Code::out_of_memory, "only keys without a row"));
  EXPECT_THAT(pull(table, keys_from(next - 1000, 1000)), testing::Each(-1));
  job.worker().load(scratch / "ckpt").value();
  EXPECT_EQ(table.count().value(), next);
}

}  // namespace
}  // namespace shardwire
