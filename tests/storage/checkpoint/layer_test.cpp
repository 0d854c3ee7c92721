#include <random>

#include "storage/checkpoint/shard_restore.hpp"
#include "tests/matchers.hpp"
#include "tests/storage/checkpoint/saved_by_hand.hpp"

namespace shardwire {
namespace {

/// Rows whose every float is the version of its key. 0 stands for no row.
struct Layers : testing::TestWithParam<std::uint32_t> {
  static constexpr std::size_t dim = 512;
  static constexpr Key keys = 2500;

  void change_some(int count) {
    for (; count > 0; --count) {
      const std::array key{random() % keys};
      const bool erases = random() % 4 == 0;
      versions[key[0]] = erases ? 0 : ++clock;
      const std::vector row(dim, clock);
      table.apply({erases ? Write::Kind::erase : Write::Kind::put, key, row}).value();
      seen[key[0]].insert(versions[key[0]]);
    }
  }

  /// Each key's version, as a scan of the checkpoint finds it. Checks that pull and load agree.
  std::vector<float> saved_versions() {
    const SavedTable saved =
        open_checkpoint(by_hand.disk, SavedByHand::folder, {}, "").tables().at(0);
    std::vector<float> found(keys);
    std::size_t rows = 0;
    for (Cursor cursor; !cursor.done();) {
      const RowBatch batch = saved.scan(cursor).value();
      for (std::size_t i = 0; i < batch.keys.size(); ++i, ++rows)
        found.at(batch.keys.span()[i]) = batch.rows.span()[i * dim];
    }
    EXPECT_EQ(rows, keys - std::ranges::count(found, 0));
    EXPECT_EQ(rows, saved.count());

    const std::atomic<bool> stop = false;
    RowTable loaded(table.definition(), GetParam());
    const wire::Manifest manifest = read_manifest(by_hand.disk, SavedByHand::folder);
    ShardRestore(by_hand.disk, {SavedByHand::folder, manifest.generations(0)}, {0, 1, GetParam()},
                 stop)
        .fill(loaded, {"t"});
    std::vector<float> row(dim);
    for (Key key = 0; key < keys; ++key) {
      saved.pull({&key, 1}, row).value();
      EXPECT_EQ(row.back(), found[key]);
      loaded.pull({&key, 1}, false, {row}).value();
      EXPECT_EQ(row.back(), found[key]);
    }
    return found;
  }

  std::mt19937_64 random{GetParam()};
  RowTable table{{.name = "t", .dim = dim}, GetParam()};
  SavedByHand by_hand;
  float clock = 0;
  std::vector<float> versions = std::vector<float>(keys);
  std::map<Key, std::set<float>> seen;  // Each key's versions since the save began.
};

TEST_P(Layers, WhatChangesDuringASaveIsInItOrInTheNext) {
  for (int round = 0; round < 4; ++round) {
    change_some(3000);
    for (Key key = 0; key < keys; ++key) seen[key] = {versions[key]};
    int pauses = 0;
    by_hand.save(table, [&] {
      change_some(400);
      ++pauses;
    });
    EXPECT_GT(pauses, 0);
    const std::vector<float> saved = saved_versions();
    for (Key key = 0; key < keys; ++key) ASSERT_THAT(seen[key], testing::Contains(saved[key]));
  }
  by_hand.save(table);
  EXPECT_EQ(saved_versions(), versions);
}

// Few changes are found from lists, and many by walking the index. Erased rows' ids are reused.
TEST_P(Layers, IncrementalSavesAreExactWhetherFewOrManyRowsHaveChanged) {
  for (const int changes : {4000, 10, 40, 0, 1000, 5, 60, 60, 200, 30}) {
    change_some(changes);
    by_hand.save(table, [&] { change_some(changes / 10); });
    by_hand.save(table);
    ASSERT_EQ(saved_versions(), versions) << "after " << changes;
  }
}

TEST(UnsavedChanges, ListTheKeysOfDirtyRowsUntilThereAreTooMany) {
  UnsavedChanges changes(Partitioner(ByHash{}, 1), 1600);
  changes.on_written(std::array<Key, 3>{7, 8, 7}, std::array<RowId, 3>{1, 2, 1});
  changes.on_erased(std::array<Key, 1>{8}, std::array<RowId, 1>{2});
  changes.on_written(std::array<Key, 1>{9}, std::array<RowId, 1>{2});
  EXPECT_THAT(changes.take_list(0, 100, 1600), testing::Optional(testing::ElementsAre(7, 8, 9)));
  for (RowId row = 3; row < 300; ++row) changes.on_written(std::array<Key, 1>{row}, {&row, 1});
  EXPECT_EQ(changes.take_list(0, 1000, 1600), std::nullopt);
  EXPECT_TRUE(changes.take(299));
}

TEST_P(Layers, ATableThatIsClearedDuringAnIncrementalSaveShowsNoOlderRows) {
  change_some(3000);
  by_hand.save(table);
  change_some(3000);
  by_hand.save(table, [&] { table = RowTable(table.definition(), GetParam()); });
  EXPECT_THAT(saved_versions(), testing::Each(0));
}

INSTANTIATE_TEST_SUITE_P(Partitions, Layers, testing::Values(1, 64));

// Its 40 MB are enough for the second thread. The later layer erases and overwrites rows that the
// first one may have left to that thread.
TEST(ShardRestore, ALargeTableGetsEveryRowAndItsState) {
  constexpr std::size_t dim = 250;
  constexpr Key keys = 20'000;
  RowTable table({.name = "t", .dim = dim, .optimizer = Adagrad{}}, 4);
  const auto put = [&](Key key, float value) {
    std::vector row(2 * dim, value);
    row.back() = -value;
    table.apply({Write::Kind::put_with_state, {&key, 1}, row}).value();
  };
  SavedByHand by_hand;
  for (Key key = 0; key < keys; ++key) put(key, static_cast<float>(key));
  by_hand.save(table);
  for (Key key = 0; key < keys; key += 7) {
    table.apply({Write::Kind::erase, {&key, 1}}).value();
    put(key + 1, 0.5F);
  }
  by_hand.save(table);

  const std::atomic<bool> stop = false;
  RowTable loaded(table.definition(), 4);
  const wire::Manifest manifest = read_manifest(by_hand.disk, SavedByHand::folder);
  ShardRestore(by_hand.disk, {SavedByHand::folder, manifest.generations(0)}, {0, 1, 4}, stop)
      .fill(loaded, {"t"});
  const auto contents_of = [](RowTable& rows) {
    std::map<Key, std::array<float, 4>> ends;
    for (ScanPosition position = 0; position < rows.partitioner().end();) {
      const RowBatch batch = rows.scan(position, true);
      for (std::size_t i = 0; i < batch.keys.size(); ++i) {
        const auto row = batch.rows.span().subspan(i * 2 * dim, 2 * dim);
        ends[batch.keys.span()[i]] = {row.front(), row[dim - 1], row[dim], row.back()};
      }
    }
    return ends;
  };
  EXPECT_TRUE(contents_of(loaded) == contents_of(table));
}

TEST(ScanRanges, CoverEveryKeyOnceWhileTheIndexSplits) {
  KeyIndex index(Partitioner(ByHash{}, 2));
  constexpr Key old_keys = 20'000;
  Key added = 0;
  for (; added < old_keys; ++added) index.insert(added, 1);
  std::vector<int> visits(old_keys);
  for (ScanPosition position = 0; position < index.partitioner().end();) {
    const ScanRange range = index.range_from(position, 6000);
    EXPECT_LT(range.keys.size(), 9001);
    for (const Key key : range.keys) visits[key % old_keys] += key < old_keys ? 1 : 0;
    position = range.next;
    for (const Key end = std::min<Key>(added + 25'000, 150'000); added < end; ++added)
      index.insert(added, 1);
  }
  EXPECT_THAT(visits, testing::Each(1));
}

}  // namespace
}  // namespace shardwire
