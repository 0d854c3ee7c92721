#include "storage/table/key_index.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <unordered_map>

namespace shardwire {
namespace {

TEST(KeyIndex, RefusesSavedRowsThatHaveAKeyTwice) {
  KeyIndex index(Partitioner(ByHash{}, 1));
  EXPECT_THROW(index.insert(std::array<Key, 3>{7, 8, 7}, std::array<RowId, 3>{1, 2, 3}), Error);
  EXPECT_EQ(index.find(7), 1);
}

TEST(KeyIndex, AgreesWithAMapUnderChurn) {
  for (const std::uint32_t partitions : {1U, 7U, 1024U}) {
    KeyIndex index(Partitioner(ByHash{}, partitions));
    std::unordered_map<Key, RowId> model;
    std::mt19937_64 random(partitions);
    for (RowId row = 1; row < 60'000; ++row) {
      const Key key = (random() % 4000) - 2000;  // Around both ends of the range.
      const auto found = model.find(key);
      ASSERT_EQ(index.find(key), found == model.end() ? 0 : found->second);
      if (found == model.end()) {
        ASSERT_EQ(index.erase(key), 0);
        index.insert(key, model[key] = row);
      } else if (random() % 2 == 0) {
        ASSERT_EQ(index.erase(key), found->second);
        model.erase(found);
      }
    }
  }
}

TEST(KeyIndex, OnePartitionCanTakeAllKeys) {
  constexpr std::size_t count = 200'000;  // Enough for three rounds of splits.
  KeyIndex index(Partitioner(ByRange{}, 1024));
  for (RowId row = 1; row <= count; ++row) index.insert(row, row);

  std::vector<Key> keys(count + 500);
  std::iota(keys.begin(), keys.end(), 0);
  std::vector<RowId> rows(keys.size());
  EXPECT_EQ(index.find(keys, rows), 500);
  for (const Key key : keys) ASSERT_EQ(rows[key], key <= count ? key : 0);
}

// Loads, moves and mirrors insert in this order, so that each split leaves one half empty.
TEST(KeyIndex, ALargePartitionCanBeFilledInScanOrder) {
  constexpr std::size_t count = 600'000;
  const Partitioner partitioner(ByHash{}, 1);
  KeyIndex source(partitioner);
  for (RowId row = 1; row <= count; ++row) source.insert(row, row);
  KeyIndex copy(partitioner);
  for (ScanPosition position = 0; position < partitioner.end();) {
    const ScanRange range = source.range_from(position, 2048);
    copy.insert(range.keys, range.rows);
    position = range.next;
  }
  EXPECT_EQ(copy.size_of(0), count);
  for (RowId row = 1; row <= count; ++row) ASSERT_EQ(copy.find(row), row);
}

TEST(BuddyAllocator, FreedNeighboursServeALargerBlock) {
  BuddyAllocator memory(nullptr);
  std::vector<std::byte*> blocks(BuddyAllocator::max_block_bytes / 4096);
  for (std::byte*& block : blocks) block = memory.take(4096);
  std::ranges::shuffle(blocks, std::mt19937(blocks.size()));
  for (std::byte* block : blocks) memory.give(block, 4096);
  EXPECT_EQ(memory.take(BuddyAllocator::max_block_bytes), std::ranges::min(blocks));
}

}  // namespace
}  // namespace shardwire
