#include "actors/addresses.hpp"

#include <cstdlib>

#include "tests/matchers.hpp"

namespace shardwire {
namespace {

std::string offered(Address bound, const std::string& wanted) {
  advertise(bound, parse_advertised(wanted));
  return to_string(bound);
}

TEST(Advertise, OnlyTheUserReplacesAnRdmaPortsAddress) {
  const Address port{"rdma", "192.0.2.1", 7100};
  EXPECT_EQ(offered({"tcp", "0.0.0.0", 7100}, "head"), "head:7100");
  EXPECT_EQ(offered(port, "head"), "rdma://192.0.2.1:7100");
  EXPECT_EQ(offered(port, "head:9"), "rdma://head:9");
  setenv("SHARDWIRE_ADVERTISE", "head", 1);
  EXPECT_EQ(offered(port, "head"), "rdma://head:7100");
  unsetenv("SHARDWIRE_ADVERTISE");
}

}  // namespace
}  // namespace shardwire
