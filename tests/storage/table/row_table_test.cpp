#include "storage/table/row_table.hpp"

#include "tests/matchers.hpp"

namespace shardwire {
namespace {

using testing::ElementsAre;
using Keys = std::vector<Key>;

std::vector<float> pull(RowTable& table, const Keys& keys, bool create = true) {
  std::vector<float> rows(keys.size() * table.definition().dim, -1);
  table.pull(keys, create, {rows}).value();
  return rows;
}

TEST(RowTable, ANewRowDependsOnSeedNameAndKeyAlone) {
  const auto row = [](const char* name, std::uint64_t seed, const Keys& keys, unsigned partitions) {
    RowTable table({.name = name, .dim = 1, .init = Normal{}, .seed = seed}, partitions);
    return pull(table, keys).back();
  };
  EXPECT_EQ(row("a", 1, {5}, 1024), row("a", 1, {9, 3, 5}, 3));
  EXPECT_NE(row("a", 1, {5}, 1024), row("b", 1, {5}, 1024));
  EXPECT_NE(row("a", 1, {5}, 1024), row("a", 2, {5}, 1024));
  EXPECT_NE(row("a", 1, {5}, 1024), row("a", 1, {6}, 1024));
}

TEST(RowTable, AWritePastTheLimitChangesNothing) {
  RowTable table({.name = "t", .dim = 1, .init = Constant{1}, .max_rows_per_shard = 3}, 8);
  pull(table, {1, 2});
  const std::vector<float> deltas{5, 5, 5};
  EXPECT_TRUE(
      fails(table.apply({Write::Kind::add, Keys{1, 3, 4}, deltas}), Code::limit_reached, "3 rows"));
  EXPECT_EQ(table.size(), 2);
  EXPECT_THAT(pull(table, {1, 2, 3, 4}, false), ElementsAre(1, 1, 0, 0));
  EXPECT_TRUE(succeeds(table.apply({Write::Kind::add, Keys{1, 2, 4}, deltas})));
}

TEST(RowTable, AReusedRowKeepsNothingOfTheErasedOne) {
  RowTable table({.name = "t", .dim = 1, .optimizer = Sgd{.momentum = 0.5F}}, 8);
  const std::vector<float> gradients{4, 4};
  table.apply({Write::Kind::update, Keys{1, 2}, gradients, {1, 1}}).value();
  table.apply({Write::Kind::erase, Keys{1, 2, 3}}).value();
  EXPECT_EQ(table.size(), 0);
  table.apply({Write::Kind::update, Keys{8, 9}, gradients, {1, 2}}).value();
  EXPECT_THAT(pull(table, {8, 9, 1}), ElementsAre(-4, -4, 0));
}

}  // namespace
}  // namespace shardwire
