#include "storage/table/change_feed.hpp"

#include <numeric>

#include "storage/table/mirror_rows.hpp"
#include "storage/table/row_table.hpp"
#include "tests/matchers.hpp"

namespace shardwire {
namespace {

struct ChangeFeeds : testing::Test {
  static constexpr std::uint32_t partitions = 3;
  static constexpr std::size_t too_many = ChangeFeed::max_changed_keys + 5000;

  ChangeFeeds() { table.add_listener(feed); }

  static std::vector<Key> keys_from(Key first, std::size_t count) {
    std::vector<Key> keys(count);
    std::iota(keys.begin(), keys.end(), first);
    return keys;
  }

  void write(Write::Kind kind, Key first, std::size_t count, float value = 0) {
    table.apply({kind, keys_from(first, count), std::vector(count, value)}).value();
  }

  /// Gives a whole pass to the mirror, and returns how many rows it had.
  std::size_t pass() {
    std::size_t written = 0;
    for (ChangeBatch batch; !batch.ends_pass; written += batch.written) {
      batch = feed.next(table, all, 1 << 16);
      store(batch);
    }
    return written;
  }

  void store(const ChangeBatch& batch) {
    mirror.keep_only(batch.listed_ranges, batch.listed_keys.span());
    mirror.erase(batch.keys.span().subspan(batch.written));
    mirror.put(batch.keys.span().first(batch.written), {1}, batch.rows.span());
  }

  bool is_mirrored(std::size_t count) {
    const std::vector<Key> keys = keys_from(0, count);
    std::vector<float> ours(count);
    std::vector<float> theirs(count);
    table.pull(keys, false, {ours}).value();
    mirror.pull(keys, theirs, {}).value();
    return ours == theirs && mirror.size() == table.size();
  }

  PartitionSet all = PartitionSet(partitions, true);
  ChangeFeed feed{partitions};
  RowTable table{{.name = "t", .dim = 1}, partitions};
  MirrorRows mirror{{1}, table.partitioner()};
};

TEST_F(ChangeFeeds, GiveARowOnceHoweverOftenItChanged) {
  write(Write::Kind::put, 0, 100, 1);
  pass();
  for (int i = 0; i < 5; ++i) write(Write::Kind::add, 10, 20, 1);
  EXPECT_EQ(pass(), 20);
  EXPECT_EQ(pass(), 0);
  EXPECT_TRUE(is_mirrored(100));
}

TEST_F(ChangeFeeds, NoticeAKeyThatReusesTheIdOfADirtyRow) {
  pass();
  write(Write::Kind::put, 0, 1, 1);
  write(Write::Kind::erase, 0, 1);
  write(Write::Kind::put, 1, 1, 2);
  pass();
  EXPECT_TRUE(is_mirrored(2));
}

TEST_F(ChangeFeeds, NoticeAReusedIdInTheMiddleOfAPass) {
  pass();
  write(Write::Kind::put, 0, 10, 1);
  store(feed.next(table, all, 1));
  write(Write::Kind::erase, 0, 1);
  write(Write::Kind::put, 10, 1, 2);
  pass();
  float row = -1;
  mirror.pull(keys_from(0, 1), {&row, 1}, {}).value();
  EXPECT_EQ(row, 0);
}

TEST_F(ChangeFeeds, RepeatALostBatchWhoseRoomHasBeenReused) {
  write(Write::Kind::put, 0, 10, 1);
  const MutableBytes room = allocate_bytes(100);
  EXPECT_EQ(feed.next(table, all, 1 << 16, room).rows.data(), room.data());
  std::ranges::fill(room.span(), std::byte{7});
  write(Write::Kind::erase, 3, 1);
  const ChangeBatch batch = feed.repeat(table, all);
  EXPECT_TRUE(batch.begins_pass && batch.ends_pass);
  store(batch);
  EXPECT_TRUE(is_mirrored(10));
}

TEST_F(ChangeFeeds, GiveOnlyTheDirtyRowsAfterTheirListHasOverflowed) {
  write(Write::Kind::put, 0, too_many + 1000, 1);
  pass();
  write(Write::Kind::add, 0, too_many, 1);
  EXPECT_EQ(pass(), too_many);
  EXPECT_TRUE(is_mirrored(too_many + 1000));
}

TEST_F(ChangeFeeds, LoseNoErasureAfterTheirListHasOverflowed) {
  write(Write::Kind::put, 0, too_many + 1000, 1);
  pass();
  write(Write::Kind::erase, 500, too_many);
  write(Write::Kind::add, 0, 10, 1);
  EXPECT_EQ(pass(), 10);
  EXPECT_TRUE(is_mirrored(too_many + 1000));
}

}  // namespace
}  // namespace shardwire
