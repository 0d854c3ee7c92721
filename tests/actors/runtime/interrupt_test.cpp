// Preparing a large call takes seconds on the caller's thread, so it must check for Ctrl-C.
#include <shardwire/testing/gtest.hpp>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

struct Interrupted : testing::Test {
  static Status outcome_at_once(const std::function<Rpc()>& start) {
    const InterruptCheck check([] { return true; });
    const Rpc rpc = start();
    return rpc.ready() ? rpc.wait() : Status(Code::pending, "");
  }

  TestJob job{{.servers = 2}};
  Table table = job.worker(0).table({.name = "t", .dim = 1}).value();
  Keys keys = Keys(600'000, 1);
  Floats rows = Floats(keys.size(), 1);
};

TEST_F(Interrupted, ACallOfManyKeysEndsWhileItIsPreparedAndChangesNothing) {
  const std::array<std::uint64_t, 1> offsets{0};
  const std::span<float> vector = std::span(rows).first(1);
  const auto service = job.worker(0).service<wire::Empty, wire::Empty>("any");
  const std::vector<std::function<Rpc()>> calls{
      [&] { return table.pull(keys, rows); },
      [&] { return table.add(keys, rows); },
      [&] { return table.pull_bags({keys, offsets}, vector); },
      [&] { return table.update_bags({keys, offsets}, vector); },
      [&] { return job.worker(0).update({{table, keys, rows}}); },
      [&] { return service.call_keyed(keys, {}); }};
  for (const auto& start : calls) {
    const Status status = outcome_at_once(start);
    EXPECT_TRUE(fails(status, Code::cancelled, "interrupted"));
    EXPECT_FALSE(status.may_have_applied());
  }
  EXPECT_EQ(table.count().value(), 0);
}

TEST_F(Interrupted, ACallOfManyBytesEndsWhileItIsPrepared) {
  const Table wide_table = job.worker(0).table({.name = "wide", .dim = 65'536}).value();
  keys = first_keys(160);
  rows.resize(keys.size() * 65'536);
  EXPECT_TRUE(fails(outcome_at_once([&] { return wide_table.put(keys, rows); }), Code::cancelled));
}

TEST_F(Interrupted, TheCheckIsNotAskedForAContinuationsCall) {
  Rpc inner;
  int asked = 0;
  const InterruptCheck check([&] { return ++asked != 0; });
  job.worker(0).post([&] { inner = table.pull(keys, rows); });
  job.run_for(std::chrono::seconds(1));
  EXPECT_EQ(asked, 0);
  EXPECT_TRUE(inner.id() != 0 && inner.ready() && inner.wait().ok());
}

}  // namespace
}  // namespace shardwire
