#include "transport/http/bearer_token.hpp"

#include <gtest/gtest.h>

namespace shardwire {
namespace {

TEST(BearerToken, MayComeAsItIsOrPercentEncoded) {
  EXPECT_TRUE(has_bearer_token("Bearer a%41+b", "a%41+b"));
  EXPECT_TRUE(has_bearer_token("bearer  a%2541+b", "a%41+b"));
  EXPECT_TRUE(has_bearer_token("Bearer a%0ab%4g%", "a\nb%4g%"));
  EXPECT_TRUE(has_bearer_token("Bearer from a file", "from a file\n"));
  EXPECT_TRUE(has_bearer_token("Bearer %20", " "));
}

TEST(BearerToken, IsRefusedIfItIsMissingOrDifferent) {
  for (const char* header : {"", "Bearer", "Bearer ", "Bearer aA", "Bearer a%4", "Bearer a%411",
                             "Basic a%41", "a%41", "Bearera%41"}) {
    EXPECT_FALSE(has_bearer_token(header, "a%41")) << header;
    EXPECT_FALSE(has_bearer_token(header, " ")) << header;
  }
}

}  // namespace
}  // namespace shardwire
