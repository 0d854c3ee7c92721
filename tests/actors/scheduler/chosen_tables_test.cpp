#include "tests/actors/training.hpp"
#include "tests/actors/warnings.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

struct ChosenTables : testing::Test {
  ChosenTables() { train(saver.worker(), 0, 3); }

  void save(const SaveOptions& options = {}) {
    saver.worker().save(folder, options).wait().value();
  }
  Loaded load(const LoadOptions& options = {}) {
    return job.worker().load(folder, options).value();
  }
  std::map<Key, Floats> saved_rows(const std::string& table) {
    return rows_of(saver.worker().find_table(table).value());
  }

  Scratch scratch;
  std::string folder = scratch / "ckpt";
  Job saver{{.servers = 2, .settings = {.partitions = 6, .log_level = "warn"}}};
  Job job{{.servers = 3, .settings = {.partitions = 6, .log_level = "warn"}}};
};

TEST_F(ChosenTables, ALoadSaysWhatItRestoredAndWhatItSkipped) {
  save({.tables = {"adam", "momentum", "empty"}});
  const Loaded loaded = load({.tables = {"momentum", "adam"}});
  EXPECT_THAT(loaded.tables, ElementsAre("adam", "momentum"));
  EXPECT_THAT(loaded.skipped, ElementsAre("empty"));
  EXPECT_EQ(contents_of(job.worker()),
            (Contents{{"adam", saved_rows("adam")}, {"momentum", saved_rows("momentum")}}));
  EXPECT_THAT(load({.tables = TableChoice::none()}).skipped,
              ElementsAre("adam", "empty", "momentum"));
}

TEST_F(ChosenTables, ARenamedTableTakesTheSameNextStep) {
  save({.tables = {{"adagrad", "z"}, {"adam", "y"}}});
  load({.tables = {{"first", "z"}, {"copy", "z"}, {"second", "y"}}});
  const auto step = [](const Worker& worker, const std::string& name) {
    const Table table = worker.find_table(name).value();
    Keys keys;
    for (const auto& [key, row] : rows_of(table)) keys.push_back(key);
    table.update(keys, Floats(keys.size() * table.definition().dim, 3)).wait().value();
    return rows_of(table);
  };
  const auto adagrad = step(saver.worker(), "adagrad");
  EXPECT_EQ(step(job.worker(), "first"), adagrad);
  EXPECT_EQ(step(job.worker(), "copy"), adagrad);
  EXPECT_EQ(step(job.worker(), "second"), step(saver.worker(), "adam"));
}

TEST_F(ChosenTables, ATableWithANewWidthOrOptimizerHoldsUpNoOther) {
  save();
  job.table({.name = "adagrad", .dim = 6, .optimizer = Adagrad{}});
  const Table moved = job.table({.name = "adam", .dim = 3, .optimizer = Adagrad{}});
  EXPECT_TRUE(fails(job.worker().load(folder), Code::conflict, "list the other tables"));
  EXPECT_TRUE(fails(job.worker().load(folder, {.tables = {"adam"}}), Code::conflict,
                    "turn `optimizer_state` off"));
  EXPECT_TRUE(fails(job.worker().load(folder, {.tables = {"adagrad"}, .optimizer_state = false}),
                    Code::conflict, "the dim of"));
  load({.tables = {"empty", "momentum", "row-wise"}});
  load({.tables = {"adam"}, .optimizer_state = false});
  EXPECT_EQ(rows_of(moved), saved_rows("adam"));
  EXPECT_EQ(contents_of(job.worker())["row-wise"], saved_rows("row-wise"));
}

TEST_F(ChosenTables, RowsWithoutOptimizerStateTrainLikeRowsThatWerePut) {
  const auto train_from_put_rows = [&] {
    Job fresh({});
    for (const TableDefinition& definition : training_tables()) {
      const Table table = fresh.table(definition);
      for (const auto& [key, row] : saved_rows(definition.name))
        table.put(Keys{key}, row).wait().value();
    }
    train(fresh.worker(), 3, 5);
    return contents_of(fresh.worker());
  }();
  save();
  const std::uint64_t full_size = Checkpoint::open(folder).value().files().back().size;
  train(job.worker(), 10, 12);  // Optimizer state and step counts, which the load must reset.
  load({.optimizer_state = false});
  train(job.worker(), 3, 5);
  EXPECT_EQ(contents_of(job.worker()), train_from_put_rows);

  save({.incremental = true, .optimizer_state = false});
  const Checkpoint small = Checkpoint::open(folder).value();
  EXPECT_LT(small.files().back().size, full_size);
  Cursor cursor;
  EXPECT_TRUE(
      fails(small.table("adam").value().scan_with_optimizer_state(cursor), Code::invalid_argument));
  EXPECT_THAT(warnings_during([&] { load(); }), HasSubstr("without optimizer state"));
  train(job.worker(), 3, 5);
  EXPECT_EQ(contents_of(job.worker()), train_from_put_rows);

  save({.incremental = true});  // It cannot build on a layer that lacks the state.
  load();
  train(job.worker(), 3, 5);
  EXPECT_EQ(contents_of(job.worker()), unbroken_run(5));
}

TEST_F(ChosenTables, AMergeOverwritesTheSavedKeysAndKeepsAllOthers) {
  const TableDefinition definition{.name = "t", .dim = 1};
  const Table source = saver.table(definition);
  source.put(Keys{1, 2, 3, 4}, Floats{1, 2, 3, 4}).wait().value();
  save({.tables = {"t"}});
  source.erase(Keys{2, 3, 4}).wait().value();
  source.put(Keys{4}, Floats{40}).wait().value();
  save({.incremental = true, .tables = {"t"}});

  const Table table = job.table(definition);
  table.put(Keys{1, 2, 9}, Floats{-1, -2, -9}).wait().value();
  job.worker().save(scratch / "own").wait().value();
  load({.merge = true});
  const std::map<Key, Floats> merged{{1, {1}}, {2, {-2}}, {4, {40}}, {9, {-9}}};
  EXPECT_EQ(rows_of(table), merged);
  job.worker().save(scratch / "own", {.incremental = true}).wait().value();
  EXPECT_EQ(contents_of(Checkpoint::open(scratch / "own").value())["t"], merged);
}

TEST_F(ChosenTables, AMergeThatRunsOutOfRoomKeepsTheTablesOwnRows) {
  pull(saver.table({.name = "t", .dim = 64}), first_keys(5000));
  save({.tables = {"t"}});
  Job in_files({.settings = {.data_dir = scratch / "data"}});
  const Table table =
      in_files.table({.name = "t", .dim = 64, .init = Constant{7}, .storage = Storage::files});
  pull(table, {9999});
  std::filesystem::remove(scratch / "data");
  write_file(scratch / "data", "in the way");
  EXPECT_TRUE(in_files.worker().load(folder, {.merge = true}).status().may_have_applied());
  EXPECT_EQ(rows_of(table).at(9999), Floats(64, 7));
}

TEST_F(ChosenTables, AMergeKeepsTheHigherAdamStepCount) {
  save();
  train(job.worker(), 0, 1);
  load({.merge = true});  // Raises the count from 1 to 3.
  const auto next_step_of = [](Job& either, Key key) {
    const Table table = either.worker().find_table("adam").value();
    table.update(Keys{key}, Floats{1, 2, 3}).wait().value();
    return pull(table, {key});
  };
  EXPECT_EQ(next_step_of(job, 1000), next_step_of(saver, 1000));
  load({.merge = true});  // Leaves it at 4.
  EXPECT_EQ(next_step_of(job, 1001), next_step_of(saver, 1001));
}

TEST_F(ChosenTables, ALoadOfOneTableReadsNoOtherTablesRows) {
  pull(saver.table({.name = "big", .dim = 256, .init = Normal{}}), first_keys(1000));
  save();
  for (const Checkpoint::File& file : Checkpoint::open(folder).value().files()) {
    std::string bytes = read_file(file.path);
    bytes[bytes.size() / 2] ^= 1;
    write_file(file.path, bytes);
  }
  load({.tables = {"adam"}});
  EXPECT_THAT(contents_of(job.worker()), ElementsAre(testing::Pair("adam", saved_rows("adam"))));
  EXPECT_TRUE(fails(job.worker().load(folder, {.tables = {"big"}}), Code::damaged, "checksum"));
  EXPECT_THAT(contents_of(job.worker()), ElementsAre(testing::Key("adam")));
}

TEST_F(ChosenTables, ATableThatWasRenamedInTheProgramIsNamedInAWarning) {
  save({.tables = {"adam"}});
  job.table({.name = "new-name", .dim = 3});
  EXPECT_THAT(warnings_during([&] { load(); }),
              AllOf(HasSubstr("got no rows"), HasSubstr(R"(tables={"new-name": "adam"})")));
  // A program may also load first, and open its tables then.
  EXPECT_THAT(warnings_during([&] { job.table({.name = "later", .dim = 3}); }),
              HasSubstr(R"(tables={"later": "adam"})"));
  EXPECT_EQ(warnings_during([&] {
              load({.tables = {"adam"}});
              job.worker().find_table("adam").value();
              job.table({.name = "last", .dim = 3});
            }),
            "");
}

TEST_F(ChosenTables, AMisspeltNewNameWarns) {
  save();
  job.table({.name = "item_emb", .dim = 3, .optimizer = Adam{}});
  EXPECT_THAT(warnings_during([&] { load({.tables = {{"item_embs", "adam"}}}); }),
              HasSubstr("same dim: \"item_emb\""));
  EXPECT_EQ(warnings_during([&] { load({.tables = {{"item_emb", "adam"}}}); }), "");
}

TEST_F(ChosenTables, PruningATablesOnlyCopyWarns) {
  save({.tables = {"adam", "adagrad", {"momentum", "renamed"}, "row-wise"}});
  EXPECT_EQ(warnings_during([&] { save({.tables = {"adam", "adagrad", "empty"}}); }), "");
  EXPECT_THAT(warnings_during([&] { save({.tables = {"adam"}}); }),
              HasSubstr(R"(held these tables: "renamed", "row-wise".)"));
}

TEST_F(ChosenTables, AWrongChoiceIsRefusedAndChangesNothing) {
  const auto refuses = [&](const TableChoice& tables, std::string_view why) {
    return fails(saver.worker().save(folder, {.tables = tables}).wait(), Code::invalid_argument,
                 why);
  };
  EXPECT_TRUE(refuses({"adam", "typo"}, R"(no table "typo")"));
  EXPECT_TRUE(refuses({"adam", "adam"}, "listed twice"));
  EXPECT_TRUE(refuses({{"adam", "x"}, {"empty", "x"}}, R"(saved as "x")"));
  EXPECT_TRUE(refuses({{"adam", ""}}, "1 to 255 bytes"));
  EXPECT_FALSE(std::filesystem::exists(folder));
  save({.tables = {"adam", "empty"}});
  EXPECT_TRUE(fails(job.worker().load(folder, {.tables = {"adam", "typo"}}), Code::invalid_argument,
                    R"(no table "typo"; its tables are "adam", "empty")"));
  EXPECT_TRUE(job.worker().tables().value().empty());
}

// Each table must be right after any mix of full, incremental, partial, renamed and tagged saves.
TEST_F(ChosenTables, AnyMixOfSavesHoldsWhatTheTablesHeld) {
  std::mt19937 random(7);
  std::map<std::uint64_t, Contents> expected;
  saver.worker().save(folder, {.tag = "all"}).wait().value();
  expected[1] = contents_of(saver.worker());
  for (int step = 3; step < 45; ++step) {
    train(saver.worker(), step, step + 1, 40);
    Contents live = contents_of(saver.worker());
    Contents& saved = expected[step - 1];
    std::vector<TableChoice::Entry> tables;
    for (auto& [name, rows] : live) {
      if (random() % 3 == 0) continue;
      tables.emplace_back(name, random() % 8 == 0 ? "other " + name : name);
      saved[tables.back().saved_name] = rows;
    }
    warnings_during([&] {
      save({.incremental = random() % 10 != 0,
            .keep = 1 + static_cast<int>(random() % 3),
            .tables = tables,
            .optimizer_state = random() % 8 != 0,
            .tag = std::array{"", "best", "latest"}.at(random() % 3)});
    });
    for (const std::uint64_t number : Checkpoint::generations(folder).value())
      ASSERT_EQ(contents_of(Checkpoint::open(folder, number).value()), expected.at(number)) << step;
  }
  for (const std::uint64_t number : Checkpoint::generations(folder).value()) {
    Job loader({.servers = 3, .settings = {.partitions = 6}});
    loader.worker().load(folder, {.generation = number}).value();
    EXPECT_EQ(contents_of(loader.worker()), expected.at(number));
  }
}

}  // namespace
}  // namespace shardwire
