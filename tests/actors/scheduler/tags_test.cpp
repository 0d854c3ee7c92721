#include "tests/actors/training.hpp"
#include "tests/actors/warnings.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Tags : testing::Test {
  /// The seed decides the ids of the files, so each job needs its own.
  static JobPlan plan(std::uint64_t seed) {
    return {.servers = 2, .settings = {.partitions = 4, .log_level = "warn"}, .seed = seed};
  }
  void save(const SaveOptions& options = {}) { job.worker().save(folder, options).wait().value(); }
  std::vector<std::uint64_t> generations() const { return Checkpoint::generations(folder).value(); }
  int format() const { return read_file(folder + "/manifest").at(8); }

  Scratch scratch;
  std::string folder = scratch / "ckpt";
  Job job{plan(1)};
};

TEST_F(Tags, KeepTheirGenerationUntilTheyMove) {
  for (int step = 0; step < 5; ++step) {
    train(job.worker(), step, step + 1);
    save({.incremental = true, .keep = 1, .tag = step == 1 ? "best" : ""});
  }
  EXPECT_THAT(generations(), ElementsAre(2, 5));
  EXPECT_TRUE(fails(Checkpoint::open(folder, 3), Code::not_found, "has been pruned"));
  EXPECT_EQ(contents_of(Checkpoint::open_tag(folder, "best").value()), unbroken_run(2));
  EXPECT_THAT(job.worker().load(folder, {.tag = "best"}).value().tags, ElementsAre("best"));
  EXPECT_EQ(contents_of(job.worker()), unbroken_run(2));
  save({.keep = 1, .tag = "best"});
  EXPECT_THAT(generations(), ElementsAre(6));

  EXPECT_TRUE(fails(job.worker().load(folder, {.tag = "bets"}), Code::not_found, R"(["best"])"));
  EXPECT_TRUE(fails(job.worker().resume(folder, {.tag = "bets"}), Code::not_found, "no tag"));
  EXPECT_TRUE(fails(job.worker().load(folder, {.generation = 6, .tag = "best"}),
                    Code::invalid_argument, "not both"));
  EXPECT_TRUE(fails(job.worker().save(folder, {.tag = std::string(256, 't')}).wait(),
                    Code::invalid_argument, "255 bytes"));
}

TEST_F(Tags, SavesThatAlternateBetweenTwoStayIncremental) {
  const Table table = job.table({.name = "t", .dim = 64, .init = Normal{}});
  pull(table, first_keys(4000));
  save({.tag = "best"});
  for (Key key = 0; key < 12; ++key) {
    table.add(Keys{key}, Floats(64, 1)).wait().value();
    const std::string tag = key % 2 == 0 ? "latest" : "best";
    save({.incremental = true, .keep = 1, .tag = tag});
    const Checkpoint saved = Checkpoint::open_tag(folder, tag).value();
    std::uint64_t written = std::filesystem::file_size(folder + "/manifest");
    for (const Checkpoint::File& file : saved.files())
      written += file.generation == saved.generation() ? file.size : 0;
    EXPECT_LT(written, 4000);
  }
  EXPECT_EQ(contents_of(Checkpoint::open(folder).value()), contents_of(job.worker()));
}

TEST_F(Tags, AnUnrelatedJobWarnsBeforeItPrunesAFinishedModel) {
  train(job.worker(), 0, 2);
  EXPECT_EQ(warnings_during([&] {
              save();
              save();
            }),
            "");
  Job unrelated(plan(2));
  const auto save_unrelated = [&] { unrelated.worker().save(folder, {.keep = 1}).wait().value(); };
  EXPECT_THAT(warnings_during(save_unrelated), HasSubstr("holds generation 2 of another run"));
  const Checkpoint finished = Checkpoint::open(folder, 2).value();
  finished.add_tag("finished").value();
  EXPECT_EQ(warnings_during(save_unrelated), "");
  EXPECT_THAT(generations(), ElementsAre(2, 4));
  EXPECT_EQ(contents_of(Checkpoint::open_tag(folder, "finished").value()), unbroken_run(2));

  EXPECT_TRUE(fails(finished.remove_tag("other"), Code::not_found, "no tag"));
  finished.remove_tag("finished").value();
  save_unrelated();
  EXPECT_THAT(generations(), ElementsAre(5));
  EXPECT_TRUE(fails(finished.add_tag("late"), Code::not_found, "has been pruned"));
}

TEST_F(Tags, AnUnrelatedJobWarnsBeforeItTakesATag) {
  save({.tag = "best"});
  save({.tag = "latest"});
  Job unrelated(plan(2));
  const auto save_as = [&](const char* tag) {
    return warnings_during(
        [&] { unrelated.worker().save(folder, {.keep = 1, .tag = tag}).wait().value(); });
  };
  EXPECT_THAT(save_as("latest"), HasSubstr("generation 2 of another run"));
  EXPECT_THAT(generations(), ElementsAre(1, 2, 3));
  EXPECT_EQ(save_as("latest"), "");
  EXPECT_THAT(save_as("best"), HasSubstr("generation 1 of another run"));
  EXPECT_THAT(generations(), ElementsAre(1, 4, 5));
}

TEST_F(Tags, AJobThatHasLoadedFromTheFolderIsNotUnrelated) {
  train(job.worker(), 0, 1);
  save({.tag = "best"});
  save();
  Job resumed(plan(2));
  EXPECT_EQ(warnings_during([&] {
              resumed.worker().load(folder, {.tag = "best"}).value();
              resumed.worker().save(folder, {.tag = "best"}).wait().value();
            }),
            "");
}

// The first release must refuse a folder that it would misread, or prune wrongly.
TEST_F(Tags, AFolderHasFormat2OnlyWhileItUsesSomethingNew) {
  train(job.worker(), 0, 1);
  const auto format_after = [&](SaveOptions options) {
    options.incremental = true;
    options.keep = 1;
    warnings_during([&] { save(options); });
    return format();
  };
  EXPECT_EQ(format_after({}), 1);
  EXPECT_EQ(format_after({}), 1);
  EXPECT_EQ(format_after({.state = {{"dense", "weights"}}}), 2);
  EXPECT_EQ(format_after({.optimizer_state = false}), 2);
  save({.keep = 1});
  EXPECT_EQ(format(), 1);
  save({.incremental = true, .tables = {"adam"}});
  EXPECT_EQ(format(), 1);
  EXPECT_EQ(format_after({}), 2);  // The other tables skip a layer.
  save({.keep = 1, .tag = "best"});
  EXPECT_EQ(format(), 2);
  Checkpoint::open(folder).value().remove_tag("best").value();
  EXPECT_EQ(format(), 1);
}

// The fixture was saved from 2 shards. Never regenerate it.
//   1: step 3, all tables, with the tag "first" and state.
//   2: step 4, only "adam", incrementally.
//   3: step 5, all tables, incrementally, so that most of them skip a layer, and with state.
//   4: step 5, only "adagrad", as "rows only", without optimizer state.
TEST_F(Tags, Format2StaysReadable) {
  const std::string fixture = FIXTURES "/format-2";
  const Checkpoint first = Checkpoint::open_tag(fixture, "first").value();
  expect_close(contents_of(first), unbroken_run(3));
  EXPECT_EQ(first.state().value(), (UserState{{"dense", noise(5001, 3)}, {"nothing", ""}}));
  const Checkpoint last = Checkpoint::open(fixture).value();
  EXPECT_TRUE(succeeds(last.verify()));
  EXPECT_TRUE(last.table("rows only").value().lacks_optimizer_state());
  expect_close(contents_of(last), {{"rows only", unbroken_run(5)["adagrad"]}});

  const auto [generation, blob] = job.worker().load(fixture, {.generation = 3}).value();
  EXPECT_EQ(generation, 3);
  EXPECT_EQ(blob, "step 5");
  train(job.worker(), 5, 7);
  expect_close(contents_of(job.worker()), unbroken_run(7));
}

}  // namespace
}  // namespace shardwire
