#include <shardwire/starts.hpp>
#include <shardwire/testing/gtest.hpp>

#include <thread>

#include "tests/actors/training.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

/// Parts that are empty, short, exactly one chunk, and several chunks with an odd end.
UserState dense_state(std::uint64_t seed) {
  return {{"a", ""},
          {"b", noise(3, seed)},
          {"c", noise(1U << 20U, seed)},
          {std::string("d\0\xff", 3), noise(5'500'001, seed)},
          {"e", ""}};
}

void expect_round_trip(Way way) {
  const Scratch scratch;
  const UserState state = dense_state(1);
  Job job({.way = way, .servers = 2});
  train(job.worker(), 0, 2);
  job.worker().save(scratch / "ckpt", {.state = state}).wait().value();
  EXPECT_TRUE(job.worker().load(scratch / "ckpt").value().state == state);
  EXPECT_TRUE(job.worker().load(scratch / "ckpt", {.state = false}).value().state.empty());
  const Checkpoint saved = Checkpoint::open(scratch / "ckpt").value();
  EXPECT_TRUE(saved.state().value() == state);
  EXPECT_EQ(saved.state_sizes().at("c"), 1U << 20U);
}

TEST(SavedState, ComesBackOverEveryKindOfLink) {
  for (const Way way : {Way::sim, Way::embedded, Way::tcp, Way::shm}) expect_round_trip(way);
}

TEST(SavedState, ComesBackOverRdma) { expect_round_trip(Way::rdma); }

TEST(SavedState, IsPrunedWithItsGenerationAndVerifiedBeforeALoadChangesRows) {
  const Scratch scratch;
  const std::string folder = scratch / "ckpt";
  Job job({});
  train(job.worker(), 0, 1);
  job.worker().save(folder, {.state = {{"dense", "old"}}}).wait().value();
  const std::string pruned = Checkpoint::open(folder).value().files().back().path;
  job.worker().save(folder, {.keep = 1, .state = {{"dense", noise(9000, 1)}}}).wait().value();
  EXPECT_FALSE(std::filesystem::exists(pruned));

  train(job.worker(), 1, 2);
  const std::string file = Checkpoint::open(folder).value().files().back().path;
  std::string bytes = read_file(file);
  bytes[8500] ^= 1;
  write_file(file, bytes);
  const Status refusal = job.worker().load(folder).status();
  EXPECT_TRUE(fails(refusal, Code::damaged, file));
  EXPECT_FALSE(refusal.may_have_applied());
  EXPECT_EQ(contents_of(job.worker()), unbroken_run(2));
  EXPECT_TRUE(fails(Checkpoint::open(folder).value().verify(), Code::damaged, file));
  EXPECT_TRUE(
      fails(job.worker().save(folder, {.state = {{"", "x"}}}).wait(), Code::invalid_argument));
}

struct StateTransfers : testing::Test {
  StateTransfers() {
    train(job.worker(0), 0, 1);
    job.worker(0).save("/ckpt", {.state = {{"dense", "old"}}}).wait().value();
  }

  Rpc start_saving() {
    Rpc save = job.worker(0).save("/ckpt", {.state = state});
    job.expect("server 0", "worker 0");  // The reply to the first chunk.
    return save;
  }

  UserState state = dense_state(2);
  TestJob job{{.servers = 2, .workers = 2, .settings = {.partitions = 2}}};
};

TEST_F(StateTransfers, OutlastBrokenLinksInBothDirections) {
  const Rpc save = start_saving();
  job.reset("worker 0", "server 0");
  save.wait().value();
  const auto load = detail::Starts::load(job.worker(1), "/ckpt", {});
  Harness::drop(job.expect("server 0", "worker 1"));
  EXPECT_TRUE(load.wait().value().state == state);
}

TEST_F(StateTransfers, ThatAreCutShortLeaveTheOldGeneration) {
  start_saving().cancel();
  EXPECT_EQ(job.worker(1).load("/ckpt").value().state.at("dense"), "old");
  const Rpc doomed = start_saving();
  job.kill("worker 0");
  EXPECT_EQ(job.worker(1).load("/ckpt").value().state.at("dense"), "old");
  job.worker(1).save("/ckpt", {.state = {{"dense", "new"}}}).wait().value();
  EXPECT_EQ(job.worker(1).load("/ckpt").value().generation, 2);
}

TEST_F(StateTransfers, DuringWhichATableIsReplacedPublishNothing) {
  const Rpc save = start_saving();
  job.freeze("worker 0");
  job.worker(1).find_table("adam").value().drop().value();
  job.worker(1).table({.name = "adam", .dim = 1}).value();
  EXPECT_TRUE(fails(save.wait(), Code::conflict, "\"adam\" was dropped or replaced"));
  EXPECT_EQ(job.worker(1).load("/ckpt", {.tables = {"empty"}}).value().generation, 1);
}

TEST_F(StateTransfers, FailWithTheNameOfAServerThatDies) {
  const Rpc save = start_saving();
  job.kill("server 0");
  EXPECT_TRUE(fails(save.wait(), Code::unreachable, "server 0"));
  job.restart("server 0").value();
  EXPECT_EQ(job.worker(1).load("/ckpt").value().state.at("dense"), "old");
}

/// Runs `work` for all workers at once, each on its own thread.
void on_each_worker(Job& job, const std::function<void(const Worker&)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(job.workers.size());
  for (const Worker& worker : job.workers) threads.emplace_back(work, std::cref(worker));
}

struct AllWorkersCalls : testing::Test {
  Scratch scratch;
  std::string folder = scratch / "ckpt";
  Job job{{.way = Way::tcp, .servers = 2, .workers = 3}};
};

TEST_F(AllWorkersCalls, ACheckpointIsAnExactCutAndAllResumeFromIt) {
  const UserState state{{"dense", noise(300'000, 1)}};
  on_each_worker(job, [&](const Worker& worker) {
    const Table table = worker.table({.name = "t", .dim = 1}).value();
    const auto add_ones = [&] {
      for (int i = 0; i < 50 * (worker.rank() + 1); ++i) (void)table.add(Keys{1, 2}, Floats{1, 1});
    };
    EXPECT_FALSE(worker.resume(folder).value().has_value());
    add_ones();
    EXPECT_TRUE(
        succeeds(worker.checkpoint(folder, {.state = worker.rank() == 0 ? state : UserState()})));
    add_ones();
    const Loaded loaded = worker.resume(folder).value().value_or(Loaded());
    EXPECT_EQ(loaded.generation, 1);
    EXPECT_THAT(loaded.tables, testing::ElementsAre("t"));
    EXPECT_TRUE(loaded.state == state);
    EXPECT_EQ(pull(table, {1, 2}), (Floats{300, 300}));
  });
}

TEST_F(AllWorkersCalls, AllGetTheErrorOfAnyOne) {
  write_file(scratch / "file", "");
  on_each_worker(job, [&](const Worker& worker) {
    EXPECT_TRUE(fails(worker.checkpoint(scratch / "file"), Code::system_error, "Not a directory"));
    const Table table = worker.table({.name = "t", .dim = 1, .max_rows_per_shard = 1}).value();
    if (worker.rank() == 2) (void)table.put(first_keys(3), Floats(3));
    EXPECT_TRUE(fails(worker.checkpoint(folder), Code::limit_reached, "put to table"));
    EXPECT_FALSE(worker.resume(folder).value().has_value());
    EXPECT_TRUE(succeeds(worker.checkpoint(folder)));
    EXPECT_TRUE(
        fails(worker.resume(folder, {.tables = {"u"}}), Code::invalid_argument, "no table"));
  });
}

TEST_F(AllWorkersCalls, AReplacedTableStartsAfreshOnAll) {
  on_each_worker(job, [&](const Worker& worker) {
    const Table old = worker.table({.name = "t", .dim = 1}).value();
    (void)old.add(Keys{1}, Floats{1});
    EXPECT_TRUE(fails(worker.replace_table({.name = "t", .dim = 1, .storage = Storage::files}),
                      Code::invalid_argument, "--data-dir"));
    EXPECT_EQ(pull(old, {1}), Floats{3});
    const Table fresh = worker.replace_table({.name = "t", .dim = 2}).value();
    (void)fresh.add(Keys{1}, Floats{1, 2});
    worker.barrier("added").wait().value();
    EXPECT_EQ(pull(fresh, {1}), (Floats{3, 6}));
    EXPECT_TRUE(fails(old.count(), Code::not_found, "dropped"));
  });
}

TEST(ACheckpointThatOneWorkerCalls, NamesTheOthers) {
  TestJob job({.workers = 3});
  EXPECT_TRUE(fails(job.worker(0).checkpoint("/ckpt", {.timeout = 2s}), Code::timed_out,
                    "which all workers must call"));
  EXPECT_TRUE(
      fails(job.worker(0).resume("/ckpt", {.timeout = 2s}), Code::timed_out, "workers 1, 2"));
}

}  // namespace
}  // namespace shardwire
