#include "actors/config/settings.hpp"

#include <cstdlib>

#include "tests/matchers.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

TEST(Settings, AFieldBeatsItsVariableWhichBeatsTheDefault) {
  EXPECT_EQ(resolve({}).value().timeout, 5min);
  setenv("SHARDWIRE_TIMEOUT", "2.5", 1);
  EXPECT_EQ(resolve({}).value().timeout, 2500ms);
  EXPECT_EQ(resolve({.timeout = 1s}).value().timeout, 1s);
  unsetenv("SHARDWIRE_TIMEOUT");
}

TEST(Settings, ErrorsNameTheSettingAsItWasGiven) {
  setenv("SHARDWIRE_CHUNK_BYTES", "64k", 1);
  EXPECT_TRUE(fails(resolve({}), Code::invalid_argument, R"(SHARDWIRE_CHUNK_BYTES: "64k")"));
  unsetenv("SHARDWIRE_CHUNK_BYTES");
  EXPECT_TRUE(fails(resolve({.shards = 0}), Code::invalid_argument,
                    "shards: 0 is not in the range 1 to 256"));
  EXPECT_TRUE(fails(resolve({.scheduler = "head"}), Code::invalid_argument, "HOST:PORT"));
  EXPECT_TRUE(fails(Settings().set("namespace", "a/b"), Code::invalid_argument, "slash"));
  EXPECT_TRUE(fails(Settings().set("timeline", "true"), Code::invalid_argument, "folder"));
  EXPECT_TRUE(fails(Settings().set("transport", "pigeon"), Code::invalid_argument, "auto|tcp"));
  EXPECT_TRUE(
      fails(Settings().set("rdma-traffic-class", "256"), Code::invalid_argument, "0 to 255"));
  EXPECT_TRUE(fails(Settings().set("timeout", "nan"), Code::invalid_argument, "timeout"));
  EXPECT_TRUE(fails(Settings().set("insecure", "maybe"), Code::invalid_argument, "maybe"));
  EXPECT_TRUE(fails(Settings().set("colour", "red"), Code::invalid_argument, "colour"));
}

}  // namespace
}  // namespace shardwire
