#include "actors/testing/simulated_disk.hpp"
#include "tests/actors/training.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

enum class SaveKind : std::uint8_t { full, incremental, with_state_and_tag, chosen_tables };

/// A job that has saved at step 2 and trained on to step 4.
struct SaveFaults : testing::TestWithParam<SaveKind> {
  void start() {
    disk = std::make_shared<SimulatedDisk>();
    job.emplace(JobPlan{.servers = 2, .settings = {.partitions = 4}, .disk = disk});
    train(job->worker(), 0, 2);
    save("old").value();
    train(job->worker(), 2, 4);
  }

  SaveOptions options_for(const std::string& blob) const {
    SaveOptions options{.blob = blob, .incremental = GetParam() != SaveKind::full, .keep = 1};
    if (GetParam() == SaveKind::with_state_and_tag) {
      options.state = {{"dense", blob == "old" ? "small" : large_state}, {"step", blob}};
      options.tag = "best";
    } else if (GetParam() == SaveKind::chosen_tables && blob == "new") {
      options.tables = {{"adam", "renamed"}, "empty"};
      options.optimizer_state = false;
    }
    return options;
  }

  Status save(const std::string& blob) {
    return job->worker().save("/ckpt", options_for(blob)).wait();
  }

  static Contents rows_after_new_save() {
    Contents all = unbroken_run(4);
    if (GetParam() != SaveKind::chosen_tables) return all;
    return {{"renamed", all["adam"]}, {"empty", {}}};
  }

  /// Loads the checkpoint on disk `found` into a new job, and checks that all else matches its
  /// blob. Returns the blob, "old" or "new".
  std::string loaded_from(const std::shared_ptr<Disk>& found) const {
    Job next({.settings = {.partitions = 4}, .disk = found});
    const Loaded loaded = next.worker().load("/ckpt", {.tag = options_for("old").tag}).value();
    std::string blob = loaded.blob;
    EXPECT_TRUE(loaded.state == options_for(blob).state);
    EXPECT_EQ(contents_of(next.worker()), blob == "old" ? old_rows : new_rows);
    return blob;
  }

  std::shared_ptr<SimulatedDisk> cut_power() { return disk->after_power_cut(std::ref(random)); }

  Contents old_rows = unbroken_run(2);
  Contents new_rows = rows_after_new_save();
  std::string large_state = noise(1'100'000, 1);  // Two chunks.
  std::mt19937_64 random{1};
  std::shared_ptr<SimulatedDisk> disk;
  std::optional<Job> job;
};

TEST_P(SaveFaults, APowerCutAtAnyStepLeavesTheOldOrTheNew) {
  start();
  std::vector<std::shared_ptr<SimulatedDisk>> cuts;
  disk->fault = [&] {
    for (int trial = 0; trial < 6; ++trial) cuts.push_back(cut_power());
    return 0;
  };
  save("new").value();
  std::set<std::string> found;
  for (const auto& cut : cuts) found.insert(loaded_from(cut));
  EXPECT_THAT(found, testing::ElementsAre("new", "old"));
  for (int trial = 0; trial < 20; ++trial) EXPECT_EQ(loaded_from(cut_power()), "new");
}

TEST_P(SaveFaults, AFullOrFailingDiskAtAnyStepLeavesTheOldOrTheNew) {
  int failures = 0;
  // ENOSPC fails every step from `bad_step` on, which also leaves the disk as a killed process
  // would. EIO fails only `bad_step`.
  for (const int error : {ENOSPC, EIO}) {
    for (int bad_step = 0, steps = 1; bad_step < steps; ++bad_step) {
      start();
      steps = 0;
      disk->fault = [&] {
        const int step = steps++;
        return step == bad_step || (step > bad_step && error == ENOSPC) ? error : 0;
      };
      const Status status = save("new");
      disk->fault = nullptr;
      steps = std::max(steps, status.ok() ? 0 : bad_step + 2);
      failures += status.ok() ? 0 : 1;
      EXPECT_TRUE(status.ok() || (fails(status, Code::system_error, std::strerror(error)) &&
                                  fails(status, Code::system_error, "\"/ckpt")));
      for (const auto& found : {disk, cut_power(), cut_power()}) {
        const std::string blob = loaded_from(found);
        EXPECT_TRUE(status.may_have_applied() || blob == (status.ok() ? "new" : "old")) << status;
      }
      save("new").value();
      EXPECT_EQ(loaded_from(cut_power()), "new");
      // The manifest, any state, and up to 3 layers a shard.
      EXPECT_LE(disk->list("/ckpt").size(), GetParam() == SaveKind::with_state_and_tag ? 8 : 7);
    }
  }
  EXPECT_GT(failures, 25);
}

TEST_P(SaveFaults, WhereFoldersCannotBeSyncedAPowerCutCostsOnlyTheLastSave) {
  start();
  disk->can_sync_folders = false;
  SaveOptions options = options_for("new");
  options.keep = 2;
  job->worker().save("/ckpt", options).wait().value();
  EXPECT_EQ(loaded_from(disk), "new");
  std::set<std::string> found;
  for (int trial = 0; trial < 80; ++trial) {
    Job next({.settings = {.partitions = 4}, .disk = cut_power()});
    const Result<Loaded> newest = next.worker().load("/ckpt");
    if (!newest.ok()) {
      EXPECT_TRUE(fails(newest, Code::damaged, "is missing"));
      next.worker().load("/ckpt", {.generation = 1}).value();
    }
    const std::string outcome = newest.ok() ? newest.value().blob : "damaged";
    EXPECT_EQ(contents_of(next.worker()), outcome == "new" ? new_rows : old_rows);
    found.insert(outcome);
  }
  EXPECT_THAT(found, testing::ElementsAre("damaged", "new", "old"));
}

INSTANTIATE_TEST_SUITE_P(Kinds, SaveFaults,
                         testing::Values(SaveKind::full, SaveKind::incremental,
                                         SaveKind::with_state_and_tag, SaveKind::chosen_tables));

TEST(SaveFolder, MustBeOneThatAllServersSee) {
  const auto disk = std::make_shared<SimulatedDisk>();
  Job job({.servers = 2, .disk = disk});
  bool hiding = false;
  disk->fault = [&] {
    if (std::exchange(hiding, true)) return 0;
    for (const auto& [name, size] : disk->list("/ckpt")) {
      if (name.find("shard-1") != std::string::npos) disk->remove("/ckpt/" + name);
    }
    hiding = false;
    return 0;
  };
  EXPECT_TRUE(fails(job.worker().save("/ckpt").wait(), Code::system_error, "share the folder?"));
}

TEST(SaveFolder, MustStillHoldTheStateFileAtTheEnd) {
  const auto disk = std::make_shared<SimulatedDisk>();
  Job job({.disk = disk});
  bool is_removed = false;
  disk->fault = [&] {
    for (const auto& [name, size] : disk->list("/ckpt")) {
      if (name.ends_with(".state") && !std::exchange(is_removed, true))
        disk->remove("/ckpt/" + name);
    }
    return 0;
  };
  EXPECT_TRUE(fails(job.worker().save("/ckpt", {.state = {{"a", "b"}}}).wait(), Code::system_error,
                    "was removed"));
}

struct Damage : testing::Test {
  Damage() {
    Job saver({.servers = 2, .settings = {.partitions = 4}});
    for (const int step : {0, 1}) {
      train(saver.worker(), step, step + 1);
      saver.worker().save(folder, {.incremental = true}).wait().value();
    }
    for (const auto& file : Checkpoint::open(folder).value().files()) files.push_back(file.path);
    // Besides tables with rows, give the job a missing table, which a load would create, and an
    // empty table, which a load would fill directly.
    train(job.worker(), 7, 9);
    job.worker().find_table("adam").value().drop().value();
    job.worker().find_table("momentum").value().clear().wait().value();
  }

  void expect_refusal(const std::string& file, Code code) {
    const Result<Checkpoint> checkpoint = Checkpoint::open(folder);
    EXPECT_TRUE(
        fails(checkpoint.ok() ? checkpoint.value().verify() : checkpoint.status(), code, file));
    EXPECT_TRUE(fails(job.worker().load(folder), code, file));
  }

  Scratch scratch;
  std::string folder = scratch / "ckpt";
  std::vector<std::string> files{folder + "/manifest"};
  Job job{{.servers = 3, .settings = {.partitions = 4}}};
};

TEST_F(Damage, ToAnyFileIsNamedAndLeavesTheTablesAsTheyWere) {
  const Contents before = contents_of(job.worker());
  for (const std::string& file : files) {
    const std::string intact = read_file(file);
    for (std::size_t at = 0; at<intact.size(); at += at + 200> intact.size() ? 7 : 131) {
      std::string flipped = intact;
      flipped[at] ^= 4;
      write_file(file, flipped);
      expect_refusal(file, Code::damaged);
    }
    for (const std::string& wrong : {std::string(), intact.substr(0, intact.size() / 2),
                                     intact.substr(0, intact.size() - 1), intact + "\n"}) {
      write_file(file, wrong);
      expect_refusal(file, Code::damaged);
    }
    write_file(file, std::string(intact).replace(8, 1, "\3"));
    expect_refusal(file + "\": it has format version 3", Code::unsupported);
    std::filesystem::remove(file);
    expect_refusal(file + "\" is missing", Code::damaged);
    write_file(file, intact);
  }
  EXPECT_EQ(contents_of(job.worker()), before);
  job.worker().load(folder).value();
  EXPECT_EQ(contents_of(job.worker()), unbroken_run(2));
}

TEST_F(Damage, ThatALoadHasFoundIsNotBuiltOn) {
  job.worker().save(folder).wait().value();
  const std::string file = Checkpoint::open(folder).value().files().back().path;
  std::string flipped = read_file(file);
  flipped[20] ^= 1;
  write_file(file, flipped);
  expect_refusal(file, Code::damaged);
  job.worker().save(folder, {.incremental = true}).wait().value();
  EXPECT_TRUE(succeeds(job.worker().load(folder)));
}

TEST_F(Damage, AnIntactFileUnderAnotherFilesNameIsRefused) {
  write_file(files[1], read_file(files[3]));
  expect_refusal(files[1] + "\" is damaged: it is not the file", Code::damaged);
}

TEST_F(Damage, ASaveRemovesNothingFromAFolderWhoseManifestItCannotRead) {
  write_file(files[0], "nonsense");
  EXPECT_TRUE(fails(job.worker().save(folder).wait(), Code::damaged, files[0]));
  std::filesystem::remove(files[0]);
  EXPECT_TRUE(fails(job.worker().save(folder).wait(), Code::damaged, files[0]));
  for (const std::string& file : std::span(files).subspan(1))
    EXPECT_TRUE(std::filesystem::exists(file));
}

}  // namespace
}  // namespace shardwire
