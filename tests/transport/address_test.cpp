#include <shardwire/broker/address.hpp>

#include "tests/matchers.hpp"

namespace shardwire {
namespace {

TEST(Address, ReadsWhatItWrites) {
  for (const char* text : {"localhost:80", "127.0.0.1:0", "[::1]:65535", "sim://node:7"}) {
    EXPECT_EQ(to_string(parse_address(text).value()), text);
  }
  const Address address = parse_address("tcp://[::1]:9").value();
  EXPECT_EQ(std::tie(address.scheme, address.host, address.port), std::tuple("tcp", "::1", 9));
}

TEST(Address, ErrorsQuoteTheText) {
  for (const char* text : {"", "host", ":80", "host:", "host:65536", "host:8x", "::1:80", "[]:1"}) {
    EXPECT_TRUE(fails(parse_address(text), Code::invalid_argument, '"' + std::string(text) + '"'));
  }
}

}  // namespace
}  // namespace shardwire
