#include "storage/schema/definition.hpp"

#include <shardwire/table.pb.h>

#include <cmath>

#include "storage/schema/partitioner.hpp"
#include "tests/matchers.hpp"

namespace shardwire {
namespace {

TEST(Definition, EveryKindSurvivesTheWire) {
  const std::vector<TableDefinition> definitions{
      {"a", 1, Sgd{0.1F, 0.2F, 0.3F}, Zeros{}, 1, ByHash{}, 2},
      {"b", 2, Adagrad{0.1F, 0.2F, 0.3F}, Constant{0}, 3, ByModulo{}, 4},
      {"c", 3, RowWiseAdagrad{0.1F, 0.2F, 0.3F}, Uniform{-1, 2}, 5, ByRange{6, 7}, 8},
      {"\xff\n", max_dim, Adam{0.1F, 0.2F, 0.3F, 0.4F}, Normal{1, 2}, ~0ULL, ByRange{}, 0}};
  for (const TableDefinition& definition : definitions) {
    wire::TableDefinition received;
    ASSERT_TRUE(received.ParseFromString(to_wire(definition).SerializeAsString()));
    EXPECT_EQ(from_wire(received).value(), definition) << to_string(definition);
  }
  EXPECT_TRUE(fails(from_wire(wire::TableDefinition()), Code::protocol_error));
}

TEST(Definition, ErrorsNameTheField) {
  const std::vector<std::pair<TableDefinition, std::string>> cases{
      {{"", 1}, "name"},
      {{std::string(256, 'x'), 1}, "not 256"},
      {{"t", 0}, "dim is 0"},
      {{"t", max_dim + 1}, "dim is 65537"},
      {{"t", 1, Sgd{.lr = NAN}}, "learning rate is nan"},
      {{"t", 1, Sgd{.momentum = 1}}, "momentum is 1"},
      {{"t", 1, Adagrad{.eps = 0}}, "eps is 0"},
      {{"t", 1, Adam{.beta2 = -1}}, "beta2 is -1"},
      {{"t", 1, Sgd{}, Uniform{1, 0}}, "high - low is -1"},
      {{"t", 1, Sgd{}, Normal{.std = INFINITY}}, "std is inf"},
      {{"t", 1, Sgd{}, Zeros{}, 0, ByRange{2, 1}}, "from 2 to 1"}};
  for (const auto& [definition, text] : cases) {
    EXPECT_TRUE(fails(validate(definition), Code::invalid_argument, text));
  }
}

TEST(Routing, TheHashIsXxh3) {
  // XXH3-64 of eight zero bytes. The checkpoint format depends on this hash.
  EXPECT_EQ(hash_key(0), 0xc77b3abb6f87acd9U);
}

TEST(Routing, EachKindSpreadsItsKeysAsPromised) {
  std::vector<int> by_hash(3);
  for (Key key = 0; key < 3000; ++key)
    ++by_hash.at(Partitioner(ByHash{}, 1024).shard_of(key << 32U, 3));
  EXPECT_THAT(by_hash, testing::Each(testing::AllOf(testing::Gt(900), testing::Lt(1100))));

  for (Key key = 0; key < 1024; ++key)
    EXPECT_EQ(Partitioner(ByModulo{}, 1024).shard_of(key, 3), key % 3);

  const Partitioner by_range(ByRange{100, 499}, 1024);
  for (Key key = 100; key < 500; ++key) EXPECT_EQ(by_range.shard_of(key, 4), (key / 100) - 1);
  EXPECT_EQ(by_range.shard_of(0, 4), 0);
  EXPECT_EQ(by_range.shard_of(~Key{0}, 4), 3);
}

}  // namespace
}  // namespace shardwire
