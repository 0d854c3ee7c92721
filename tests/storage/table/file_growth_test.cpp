// How much disk a table in files takes.
#include <deque>
#include <numeric>

#include "storage/table/row_table.hpp"
#include "tests/matchers.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

/// The files have no names, but each is mapped in full.
std::size_t bytes_of_files_in(const std::string& folder) {
  std::size_t bytes = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(folder) == std::string::npos) continue;
    const std::string end = line.substr(line.find('-') + 1);
    bytes += std::stoull(end, nullptr, 16) - std::stoull(line, nullptr, 16);
  }
  return bytes;
}

void expect_files_to_follow_rows(std::size_t dim, std::uint32_t partitions) {
  SCOPED_TRACE(testing::Message() << "dim " << dim << ", partitions " << partitions);
  const Scratch scratch;
  TableDefinition definition{.name = "t", .dim = dim, .optimizer = Adam{}, .init = Uniform{}};
  RowTable in_memory(definition, partitions);
  definition.storage = Storage::files;
  RowTable in_files(definition, partitions, {scratch / "data"});

  const std::size_t bytes_per_row = 3 * dim * sizeof(float);  // With Adam's state.
  for (std::size_t count = 1; count * bytes_per_row < std::size_t{6} << 20U; count *= 2) {
    std::vector<Key> keys(count);
    std::iota(keys.begin(), keys.end(), 0);
    const std::vector<float> gradients(count * dim, 1);
    std::vector<float> expected(count * dim);
    std::vector<float> rows(count * dim);
    in_memory.apply({Write::Kind::update, keys, gradients, {1, 1}}, {expected}).value();
    in_files.apply({Write::Kind::update, keys, gradients, {1, 1}}, {rows}).value();
    ASSERT_TRUE(rows == expected) << count << " rows";
    const std::size_t on_disk = bytes_of_files_in(scratch / "data");
    ASSERT_GE(on_disk, count * bytes_per_row);
    ASSERT_LE(on_disk, (4 * count * bytes_per_row) + (128 << 10)) << count << " rows";
  }
}

TEST(FileGrowth, FollowsTheRowsOfOnePartition) {
  for (const std::size_t dim : {37, 64, 5000, 65'536}) expect_files_to_follow_rows(dim, 1);
}

TEST(FileGrowth, FollowsRowsThatAreSpreadOverManyPartitions) {
  for (const std::size_t dim : {8, 37, 5000}) expect_files_to_follow_rows(dim, 1024);
}

TEST(FileGrowth, StopsThoughTheKeysInUseMoveThroughThePartitions) {
  RowStore rows(sizeof(RowId), nullptr);
  RowIds ids(100, 16);
  std::deque<RowId> live;
  for (std::size_t key = 0; key < 100'000; ++key) {
    rows.extend_to(live.emplace_back(ids.next(key / 1000)));
    ids.take(key / 1000, rows);
    ASSERT_LT(live.back(), 2000);
    if (key < 1000) continue;
    ids.give((key / 1000) - 1, live.front(), rows);
    live.pop_front();
  }
}

TEST(FileGrowth, EndsWithEachPartitionOnPagesOfItsOwn) {
  constexpr std::size_t lanes = 7;
  constexpr RowId run = 16;
  const RowStore unused(1 * sizeof(float), nullptr);
  RowIds ids(lanes, run);
  std::set<RowId> taken;
  std::map<RowId, std::size_t> lane_by_run;
  for (std::size_t i = 0; i < 5000; ++i) {
    const std::size_t lane = hash_key(i) % lanes;
    const RowId id = ids.next(lane);
    ids.take(lane, unused);
    ASSERT_TRUE(id != 0 && taken.insert(id).second);
    if (id < 2 * lanes * run) continue;
    ASSERT_EQ(lane_by_run.try_emplace(id / run, lane).first->second, lane);
  }
}

}  // namespace
}  // namespace shardwire
