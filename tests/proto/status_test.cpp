#include <shardwire/wire.pb.h>

#include "proto/failure.hpp"
#include "tests/matchers.hpp"

namespace shardwire {
namespace {

TEST(Status, CodesKeepTheirNumbers) {
  std::string names;
  for (int number = 0; number <= 16; ++number) names += fmt::format("{} ", to_string(Code{number}));
  EXPECT_EQ(names,
            "pending ok invalid_argument not_found conflict busy cancelled timed_out unreachable "
            "refused closed would_deadlock wrong_shard limit_reached out_of_memory system_error "
            "protocol_error ");
}

TEST(Status, TheValueOfAFailureThrowsIt) {
  const Result<int> result = Status(Code::busy, "later");
  try {
    FAIL() << result.value();
  } catch (const Error& error) {
    EXPECT_TRUE(fails(error.status(), Code::busy, "later"));
    EXPECT_STREQ(error.what(), "busy: later");
  }
  EXPECT_EQ(Result<int>(3).value(), 3);
}

TEST(Status, AFailureFromTheWireIsNeverOkOrPending) {
  EXPECT_TRUE(fails(from_wire(to_wire({Code::conflict, "why"})), Code::conflict, "why"));
  EXPECT_TRUE(fails(from_wire(to_wire(Status())), Code::protocol_error));
  EXPECT_TRUE(fails(from_wire(wire::Failure()), Code::protocol_error));
}

}  // namespace
}  // namespace shardwire
