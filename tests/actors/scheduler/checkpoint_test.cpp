#include <shardwire/testing/gtest.hpp>

#include <numeric>

#include "storage/checkpoint/folder.hpp"
#include "tests/actors/training.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

struct Checkpoints : testing::Test {
  void save(Job& job, const SaveOptions& options = {}) const {
    job.worker().save(folder, options).wait().value();
  }

  Checkpoint newest() const { return Checkpoint::open(folder).value(); }

  std::uint64_t bytes_of_last_save() const {
    std::uint64_t bytes = 0;
    for (const Checkpoint::File& file : newest().files())
      bytes += file.generation == newest().generation() ? file.size : 0;
    return bytes;
  }

  std::size_t layers_on_disk() const {
    return std::ranges::count_if(real_disk()->list(folder), [](const auto& entry) {
      return entry.first.ends_with(".rows") && !entry.first.ends_with("mine.rows");
    });
  }

  Scratch scratch;
  std::string folder = scratch / "new/ckpt";
};

TEST_F(Checkpoints, SavedOn4ShardsARunGoesOnWithTheSameBitsOnAnyOtherNumber) {
  Job first({.servers = 4});
  train(first.worker(), 0, 3);
  save(first);
  train(first.worker(), 3, 5);
  save(first, {.blob = std::string("5\0!", 3), .incremental = true});
  const Contents unbroken = unbroken_run(9);
  for (const auto& [shards, partitions] :
       {std::pair{1, 1024}, {3, 1024}, {4, 1024}, {7, 1024}, {3, 7}}) {
    Job next({.servers = shards, .settings = {.partitions = partitions}});
    if (shards > 3) train(next.worker(), 20, 22, 400);  // Rows that the load must replace.
    const Loaded loaded = next.worker().load(folder).value();
    EXPECT_EQ(loaded.generation, 2);
    EXPECT_EQ(loaded.blob, std::string("5\0!", 3));
    EXPECT_EQ(contents_of(next.worker()), contents_of(first.worker()));
    train(next.worker(), 5, 9);
    EXPECT_EQ(contents_of(next.worker()), unbroken) << shards;
  }
}

TEST_F(Checkpoints, WorkOnEveryKindOfLink) {
  for (const Way way : {Way::embedded, Way::tcp, Way::shm}) {
    Job job({.way = way, .servers = 2});
    train(job.worker(), 0, 2);
    save(job);
    train(job.worker(), 2, 4);
    job.worker().load(folder).value();
    EXPECT_EQ(contents_of(job.worker()), unbroken_run(2));
  }
}

TEST_F(Checkpoints, EachWorkerResumesItsOwnAdamStep) {
  const TableDefinition adam{.name = "t", .dim = 1, .optimizer = Adam{}};
  const auto step = [&](Job& job, int rank) {
    const Table table = job.workers[rank].table(adam).value();
    table.update(Keys{Key(rank)}, Floats{1}).wait().value();
    table.update(Keys{}, Floats{}).wait().value();
  };
  Job first({.servers = 2, .workers = 3});
  for (const int rank : {0, 1, 1, 1}) step(first, rank);
  save(first);
  Job resumed({.workers = 3});
  step(resumed, 2);
  resumed.workers[1].load(folder).value();
  for (Job* job : {&first, &resumed}) {
    for (const int rank : {0, 1, 2}) step(*job, rank);
  }
  EXPECT_EQ(contents_of(resumed.worker()), contents_of(first.worker()));
}

TEST_F(Checkpoints, AnIncrementalSaveOf1PercentIsUnder3Percent) {
  Job job({.servers = 2});
  const Table table = job.table({.name = "t", .dim = 16, .init = Normal{}});
  const Keys keys = first_keys(50'000);
  pull(table, keys);
  save(job);
  const std::uint64_t full = bytes_of_last_save();
  Keys changed;
  std::ranges::sample(keys, std::back_inserter(changed), 500, std::mt19937(1));
  table.add(changed, Floats(500 * 16, 1)).wait().value();
  pull(table, keys);
  save(job, {.incremental = true});
  EXPECT_LT(bytes_of_last_save(), full * 3 / 100);
  EXPECT_EQ(contents_of(newest()), contents_of(job.worker()));
}

TEST_F(Checkpoints, AnIncrementalSaveFollowsClearingDroppingAndOtherSaves) {
  Job job({.servers = 2});
  const auto expect_right = [&] {
    save(job, {.incremental = true});
    EXPECT_EQ(contents_of(newest()), contents_of(job.worker()));
  };
  train(job.worker(), 0, 2);
  expect_right();
  job.worker().find_table("adam").value().clear().wait().value();
  job.worker().find_table("momentum").value().drop().value();
  expect_right();
  train(job.worker(), 2, 3);
  job.worker().save(scratch / "elsewhere", {.incremental = true}).wait().value();
  expect_right();
  train(job.worker(), 3, 4);
  job.worker().load(scratch / "elsewhere").value();
  expect_right();
  std::filesystem::remove(newest().files().front().path);
  expect_right();
}

TEST_F(Checkpoints, PruningKeepsTheLayersThatKeptGenerationsNeed) {
  Job job({});
  for (int step = 0; step < 4; ++step) {
    train(job.worker(), step, step + 1);
    save(job, {.incremental = step != 0, .keep = 3});
  }
  write_file(folder + "/generation-1.shard-0.mine.rows", "mine");
  EXPECT_THAT(Checkpoint::generations(folder).value(), ElementsAre(2, 3, 4));
  EXPECT_EQ(layers_on_disk(), 4);
  EXPECT_TRUE(
      fails(job.worker().load(folder, {.generation = 1}), Code::not_found, "2 to 4, not 1"));
  job.worker().load(folder, {.generation = 2}).value();
  EXPECT_EQ(contents_of(job.worker()), unbroken_run(2));

  const Checkpoint served = newest();
  save(job, {.keep = 1});
  EXPECT_EQ(layers_on_disk(), 1);
  EXPECT_EQ(contents_of(served), unbroken_run(4));
  EXPECT_EQ(read_file(folder + "/generation-1.shard-0.mine.rows"), "mine");
  for (int layer = 1; layer <= max_layers; ++layer) save(job, {.incremental = true, .keep = 1});
  EXPECT_EQ(layers_on_disk(), 1);
}

TEST_F(Checkpoints, ALoadKeepsTheJobsDefinitionsAndItsOtherTables) {
  Job first({.servers = 2});
  pull(first.table({.name = "t", .dim = 2, .init = Normal{}}), first_keys(100));
  save(first);

  Job job({.servers = 3, .settings = {.data_dir = scratch / "data"}});
  const Table table = job.table({.name = "t",
                                 .dim = 2,
                                 .optimizer = Sgd{.lr = 5},
                                 .routing = ByModulo{},
                                 .max_rows_per_shard = 10,
                                 .storage = Storage::files});
  pull(job.table({.name = "other", .dim = 1}), {4});
  job.worker().load(folder).value();
  EXPECT_EQ(pull(table, first_keys(100)),
            pull(first.worker().find_table("t").value(), first_keys(100)));
  EXPECT_EQ(table.count().value(), 100);
  EXPECT_EQ(contents_of(job.worker())["other"].size(), 1);

  Job incompatible({});
  incompatible.table({.name = "t", .dim = 2, .optimizer = Adam{}});
  EXPECT_TRUE(fails(incompatible.worker().load(folder), Code::conflict, "does not fit the saved"));
}

TEST_F(Checkpoints, AreServedInPlace) {
  Job job({.servers = 3});
  const Table table = job.table({.name = "t", .dim = 2, .init = Uniform{}});
  const Keys keys{0, 1ULL << 63U, Key(-1), 9, 9};
  const Floats expected = pull(table, keys);
  save(job);
  const SavedTable saved = newest().table("t").value();
  Floats rows(10);
  std::vector<std::uint8_t> found(5);
  saved.pull(keys, rows, found).value();
  EXPECT_EQ(rows, expected);
  saved.pull(Keys{9, 8, 0, 7, 6}, rows, found).value();
  EXPECT_THAT(found, ElementsAre(1, 0, 1, 0, 0));
  EXPECT_EQ(rows[2], 0);
  EXPECT_EQ(saved.count(), 4);
  EXPECT_TRUE(fails(saved.pull(Keys{1}, rows), Code::invalid_argument, "need 2 floats"));
  EXPECT_TRUE(fails(newest().table("u"), Code::not_found, "\"u\""));
}

TEST_F(Checkpoints, AWriteThatFailedUnseenKeepsASaveFromStarting) {
  Job job({});
  const Table table = job.table({.name = "t", .dim = 1, .max_rows_per_shard = 1});
  (void)table.put(Keys{1, 2}, Floats{1, 2});
  EXPECT_TRUE(fails(job.worker().save(folder).wait(), Code::limit_reached, "put to table"));
  EXPECT_TRUE(fails(Checkpoint::open(folder), Code::not_found));
}

TEST_F(Checkpoints, AKeyThatIsErasedAgainAndAgainIsSavedOnce) {
  Job job({});
  const Table table = job.table({.name = "t", .dim = 1});
  save(job);
  for (int round = 0; round < 300; ++round) {
    pull(table, {5});
    table.erase(Keys{5}).wait().value();
  }
  save(job, {.incremental = true});
  EXPECT_LT(bytes_of_last_save(), 300);
}

TEST_F(Checkpoints, ALoadThatCannotBuildOneTableLosesOnlyThat) {
  Job job({.settings = {.data_dir = scratch / "data"}});
  const Table doomed = job.table({.name = "a", .dim = 1, .storage = Storage::files});
  pull(doomed, {1});
  train(job.worker(), 0, 2);
  save(job);
  train(job.worker(), 2, 3);
  std::filesystem::remove(scratch / "data");
  write_file(scratch / "data", "in the way");
  EXPECT_TRUE(job.worker().load(folder).status().may_have_applied());
  EXPECT_TRUE(fails(doomed.count(), Code::data_lost));
  doomed.drop().value();
  train(job.worker(), 2, 4);
  EXPECT_EQ(contents_of(job.worker()), unbroken_run(4));
}

TEST_F(Checkpoints, ASaveThatNobodyHoldsGoesOnAndClosingWaitsForIt) {
  Job job({});
  train(job.worker(), 0, 1);
  write_file(scratch / "file", "");
  (void)job.worker().save(scratch / "file");
  job.cluster.simulation().run_for(1s);  // That save fails, which must not block the next.
  (void)job.worker().save(folder);
  EXPECT_TRUE(fails(job.worker().close(), Code::system_error, "save to"));
  EXPECT_EQ(contents_of(newest()), unbroken_run(1));
}

TEST_F(Checkpoints, AStandingClustersAdamStepDoesNotDependOnRanks) {
  Cluster cluster(Way::sim);
  const Node scheduler = cluster.start_scheduler({.servers = 1});
  const Settings settings{.scheduler = scheduler.address()};
  const Node server = cluster.start_server(settings);
  const Worker idler = Cluster::finish_joining(cluster.start_worker(settings)).value();
  const Worker trainer = Cluster::finish_joining(cluster.start_worker(settings)).value();
  train(trainer, 0, 2);
  trainer.save(folder).wait().value();
  Job job({});
  job.worker().load(folder).value();
  train(job.worker(), 2, 3);
  EXPECT_EQ(contents_of(job.worker()), unbroken_run(3));
}

TEST_F(Checkpoints, BadArgumentsAreRefused) {
  Job job({});
  const Worker& worker = job.worker();
  EXPECT_TRUE(fails(worker.load(folder), Code::not_found, "no checkpoint in"));
  EXPECT_TRUE(fails(Checkpoint::open(folder), Code::not_found, folder));
  EXPECT_TRUE(fails(worker.save("").wait(), Code::invalid_argument, "name of a folder"));
  EXPECT_TRUE(fails(worker.load(std::string("a\0b", 3)), Code::invalid_argument));
  EXPECT_TRUE(fails(worker.save(folder, {.keep = 0}).wait(), Code::invalid_argument, "keep is 0"));
  EXPECT_TRUE(fails(worker.save(folder, {.blob = std::string(max_blob_bytes + 1, 'x')}).wait(),
                    Code::invalid_argument, "blob"));
  write_file(scratch / "file", "");
  EXPECT_TRUE(fails(worker.save(scratch / "file").wait(), Code::system_error, "Not a directory"));
  EXPECT_TRUE(fails(Job({.servers = 0}).worker().save(folder).wait(), Code::invalid_argument,
                    "no servers"));
  const LockedFolder other_job(*real_disk(), folder);
  EXPECT_TRUE(fails(worker.save(folder).wait(), Code::busy, "another job"));
}

// The fixture holds steps 3 and 5 of `train`, saved from 2 shards. Never regenerate it.
TEST_F(Checkpoints, Format1StaysReadable) {
  const std::string fixture = FIXTURES "/format-1";
  EXPECT_TRUE(succeeds(Checkpoint::open(fixture).value().verify()));
  expect_close(contents_of(Checkpoint::open(fixture, 1).value()), unbroken_run(3));
  const SavedTable served = Checkpoint::open(fixture).value().table("adam").value();
  for (const auto& [key, row] : rows_of(served)) {
    Floats found(row.size());
    served.pull(Keys{key}, found).value();
    EXPECT_EQ(found, row);
  }
  Job job({.servers = 3, .settings = {.partitions = 8}});
  EXPECT_EQ(job.worker().load(fixture).value().blob, "step 5");
  train(job.worker(), 5, 7);
  expect_close(contents_of(job.worker()), unbroken_run(7));
}

TEST_F(Checkpoints, ATableInFilesBehavesAsOneInMemoryAndLeavesNoFiles) {
  Job job({.servers = 2, .settings = {.data_dir = scratch / "data"}});
  std::vector<std::map<Key, Floats>> outcomes;
  for (const Storage storage : {Storage::memory, Storage::files}) {
    const Table table = job.table(
        {.name = "t", .dim = 7, .optimizer = Adam{}, .init = Normal{}, .storage = storage});
    for (const std::size_t count : {3000, 1000, 5000}) {
      table.update(first_keys(count), Floats(count * 7, 2)).wait().value();
      table.erase(first_keys(count / 2)).wait().value();
    }
    save(job);
    EXPECT_EQ(contents_of(newest())["t"], outcomes.emplace_back(rows_of(table)));
    EXPECT_TRUE(!std::filesystem::exists(scratch / "data") ||
                std::filesystem::is_empty(scratch / "data"));
    EXPECT_EQ(read_file("/proc/self/maps").find(scratch / "data") != std::string::npos,
              storage == Storage::files);
    table.drop().value();
  }
  EXPECT_EQ(outcomes[0], outcomes[1]);
  EXPECT_THAT(read_file("/proc/self/maps"), testing::Not(testing::HasSubstr(scratch / "data")));
  EXPECT_TRUE(fails(Job({}).worker().table({.name = "t", .dim = 1, .storage = Storage::files}),
                    Code::invalid_argument, "--data-dir"));
}

struct LongSave : testing::Test {
  LongSave() {
    pull(table, keys);
    table.put(keys, Floats(keys.size() * dim, 1)).wait().value();
  }

  static constexpr std::size_t dim = 1024;
  TestJob job{{.servers = 2, .workers = 2, .settings = {.partitions = 2}}};
  Table table = job.worker(0).table({.name = "t", .dim = dim}).value();
  Keys keys = first_keys(4000);
};

TEST_F(LongSave, CallsGoOnMeanwhileAndEarlierWritesAreInIt) {
  (void)table.put(Keys{0}, Floats(dim, 2));
  const Rpc save = job.worker(0).save("/ckpt");
  job.expect("scheduler", "server 0", &wire::Header::has_write_layer);
  EXPECT_EQ(pull(table, {0})[0], 2);
  table.add(Keys{1}, Floats(dim, 1)).wait().value();
  EXPECT_FALSE(save.ready());
  EXPECT_TRUE(succeeds(wait_all(std::array{save, job.worker(1).save("/other")})));
  table.clear().wait().value();
  job.worker(1).load("/ckpt").value();
  EXPECT_EQ(pull(table, {0})[0], 2);
  EXPECT_EQ(table.count().value(), keys.size());
}

TEST_F(LongSave, OneThatIsCancelledOrLateLeavesNothingAndHoldsNobodyUp) {
  const Rpc cancelled = job.worker(0).save("/ckpt");
  job.expect("scheduler", "server 0", &wire::Header::has_write_layer);
  cancelled.cancel();
  EXPECT_TRUE(cancelled.wait().may_have_applied());  // The worker cannot know whether it committed.
  EXPECT_TRUE(fails(job.worker(1).load("/ckpt"), Code::not_found));

  job.freeze("server 1");
  EXPECT_TRUE(fails(job.worker(0).save("/ckpt", {.timeout = 2s}).wait(), Code::timed_out,
                    "server 1 (shard 0) did not finish"));
  job.thaw("server 1");
  EXPECT_TRUE(fails(job.worker(1).load("/ckpt"), Code::not_found));
  job.worker(1).save("/ckpt", {.incremental = true}).wait().value();
  EXPECT_EQ(job.worker(1).load("/ckpt").value().generation, 1);
  EXPECT_EQ(table.count().value(), keys.size());
}

TEST_F(LongSave, ATableThatIsDroppedMeanwhileIsLeftOut) {
  const Rpc save = job.worker(1).save("/ckpt");
  job.expect("scheduler", "server 0", &wire::Header::has_write_layer);
  table.drop().value();
  save.wait().value();
  job.worker(0).load("/ckpt").value();
  EXPECT_TRUE(job.worker(0).tables().value().empty());
}

TEST_F(LongSave, APullDuringALoadWaitsAndNeverSeesAnEmptyTable) {
  job.worker(0).save("/ckpt").wait().value();
  const Table seen = job.worker(1).find_table("t").value();
  Floats row(dim);
  bool loading = true;
  std::function<void(Status)> again = [&](const Status& status) {
    EXPECT_TRUE(succeeds(status));
    EXPECT_EQ(row[0], 1);
    if (loading) seen.pull(Keys{7}, row).then(again);
  };
  seen.pull(Keys{7}, row).then(again);
  for (int load = 0; load < 3; ++load) job.worker(0).load("/ckpt").value();
  loading = false;
  job.run_for(1s);
}

}  // namespace
}  // namespace shardwire
