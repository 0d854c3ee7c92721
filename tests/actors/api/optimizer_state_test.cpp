#include "tests/actors/training.hpp"
#include "tests/actors/warnings.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

void copy_with_state(const auto& from, const Table& to) {
  for (Cursor cursor; !cursor.done();) {
    const RowBatch batch = from.scan_with_optimizer_state(cursor).value();
    to.put_with_optimizer_state(batch.keys.span(), batch.rows.span()).wait().value();
  }
}

TEST(OptimizerState, MovesThroughScanAndPutFromLiveAndSavedTables) {
  const Scratch scratch;
  Job source({.servers = 2, .settings = {.partitions = 4}});
  for (const int step : {0, 1}) {
    train(source.worker(), step, step + 1);
    source.worker().save(scratch / "ckpt", {.incremental = true}).wait().value();
  }
  const Checkpoint checkpoint = Checkpoint::open(scratch / "ckpt").value();
  Contents expected = unbroken_run(4);
  expected.erase("adam");  // Its step count stays behind.
  for (const Way way : {Way::embedded, Way::tcp, Way::shm}) {
    Job job({.way = way, .servers = 3});
    for (const SavedTable& saved : checkpoint.tables()) {
      const Table table = job.table(saved.definition());
      way == Way::tcp ? copy_with_state(saved, table)
                      : copy_with_state(source.table(saved.definition()), table);
    }
    train(job.worker(), 2, 4);
    EXPECT_THAT(contents_of(job.worker()), testing::IsSupersetOf(expected));
  }
}

TEST(OptimizerState, FollowsEachRowAndTheLastRepeatWins) {
  Job job({.settings = {.log_level = "warn"}});
  const Table table = job.table({.name = "t", .dim = 1, .optimizer = Adam{}});
  EXPECT_THAT(warnings_during([&] {
                table.put_with_optimizer_state(Keys{7, 7}, Floats{1, 2, 3, 4, 5, 6}).wait().value();
              }),
              testing::HasSubstr("not its step count"));
  EXPECT_TRUE(fails(table.put_with_optimizer_state(Keys{7}, Floats{1}).wait(),
                    Code::invalid_argument, "need 3 floats"));
  EXPECT_EQ(pull(table, {7}), Floats{4});
  Cursor cursor;
  const RowBatch batch = table.scan_with_optimizer_state(cursor).value();
  EXPECT_TRUE(std::ranges::equal(batch.rows.span(), Floats{4, 5, 6}));
}

}  // namespace
}  // namespace shardwire
