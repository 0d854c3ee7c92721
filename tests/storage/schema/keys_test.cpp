#include <shardwire/keys.hpp>

#include <gmock/gmock.h>

namespace shardwire {
namespace {

// These come from the reference implementation. tests/python/test_keys.py expects the same.
TEST(TextKeys, AreXxh3OfTheBytes) {
  EXPECT_THAT(keys_of({"", "sku-1", "Am\u00e9lie \U0001F600"}),
              testing::ElementsAre(0x2d06800538d394c2U, 0xde7c83fa11a4bfb7U, 0xc37c276ba5846716U));
  EXPECT_EQ(keys_of(std::vector<std::string>{std::string(300, 'x')}),
            std::vector<Key>{0xa5d1b4607dc83554U});
}

}  // namespace
}  // namespace shardwire
