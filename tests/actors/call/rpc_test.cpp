#include <thread>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using testing::Each;
using testing::ElementsAre;

/// The job is simulated, so calls make progress only while the test waits.
struct Rpcs : testing::Test {
  Job job{{.servers = 2, .workers = 2, .settings = {.in_flight_bytes = 5000}}};
  Worker& worker = job.worker();
  Table table = job.table({.name = "t", .dim = 1, .init = Constant{7}});
  Keys keys{1, 2, 3};
  Slots slots = worker.slots(4, 1).value();
};

TEST_F(Rpcs, TheStatusWordFollowsTheLastSlot) {
  EXPECT_EQ(static_cast<const void*>(&slots.status_word()), slots[3].data() + 1);
  const Rpc rpc = table.pull(keys, slots);
  EXPECT_FALSE(rpc.ready());
  EXPECT_EQ(slots.status_word(), 0);
  EXPECT_TRUE(fails(table.pull(keys, slots).wait(), Code::busy, "slots"));
  EXPECT_TRUE(fails(table.put(keys, slots).wait(), Code::busy, "slots"));
  EXPECT_EQ(slots.status(), Code::pending);
  EXPECT_TRUE(succeeds(rpc.wait()));
  EXPECT_EQ(slots.status_word(), 1);
  EXPECT_THAT(Floats(slots.values().begin(), slots.values().end()), ElementsAre(7, 7, 7, 0));
}

TEST_F(Rpcs, ADroppedWriteFreesItsSlotsAtOnce) {
  std::ranges::fill(slots.values(), 1);
  (void)table.add(keys, slots);
  EXPECT_TRUE(succeeds(table.pull(keys, slots).wait()));
  EXPECT_EQ(slots[0][0], 8);
}

TEST_F(Rpcs, AnIdFindsItsCallWhilePendingOrHeld) {
  const std::uint64_t id = table.put(keys, Floats(3)).id();
  {
    const Rpc found = worker.find(id).value();
    EXPECT_TRUE(succeeds(found.wait()));
    EXPECT_EQ(worker.find(id).value().id(), id);
  }
  EXPECT_TRUE(fails(worker.find(id), Code::not_found));
}

TEST_F(Rpcs, ContinuationsRunOnceEachAndCannotBlock) {
  std::vector<Code> codes;
  const Rpc rpc = table.pull(keys, slots);
  rpc.then([](const Status&) { throw std::runtime_error("harmless"); });
  rpc.then([&](const Status& status) {
    codes = {status.code(), table.pull(keys, slots).wait().code(), table.count().status().code(),
             worker.close().code()};
  });
  worker.flush().wait().value();
  rpc.wait().value();
  rpc.then([&](const Status& status) { codes.push_back(status.code()); });
  worker.flush().wait().value();
  EXPECT_THAT(codes, ElementsAre(Code::ok, Code::would_deadlock, Code::would_deadlock,
                                 Code::would_deadlock, Code::ok));
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them on an
// object.
struct Coroutine {
  struct promise_type {
    Coroutine get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};
// NOLINTEND(readability-convert-member-functions-to-static)

Coroutine double_row(Table table, std::promise<float>* result) {
  const Keys key(1, 5);
  Floats row(1);
  (co_await table.pull(key, row)).value();
  (co_await table.add(key, row)).value();
  (co_await table.pull(key, row)).value();
  result->set_value(row[0]);
}

TEST(Rpc, ACoroutineRunsWhileNobodyWaits) {
  std::promise<float> result;
  Job job({.way = Way::tcp});
  double_row(job.table({.name = "t", .dim = 1, .init = Constant{7}}), &result);
  EXPECT_EQ(result.get_future().get(), 14);
}

TEST(Rpc, AnotherThreadSeesAllRowsOnceTheStatusWordChanges) {
  Job job({.way = Way::tcp, .servers = 2, .settings = {.chunk_bytes = 64}});
  Slots slots = job.worker().slots(2000, 1).value();
  const Rpc rpc =
      job.table({.name = "t", .dim = 1, .init = Constant{7}}).pull(first_keys(2000), slots);
  std::jthread([&] {
    while (slots.status() == Code::pending) std::this_thread::yield();
    EXPECT_THAT(Floats(slots.values().begin(), slots.values().end()), Each(7));
  }).join();
}

TEST_F(Rpcs, WaitingForAnyOrAll) {
  const std::array rpcs{worker.barrier("never"), table.pull(keys, slots)};
  EXPECT_EQ(wait_any(rpcs).value(), 1);
  rpcs[0].cancel();
  EXPECT_TRUE(rpcs[0].ready());
  EXPECT_TRUE(fails(wait_all(rpcs), Code::cancelled));
  EXPECT_TRUE(fails(wait_any({}), Code::invalid_argument));
  EXPECT_TRUE(
      fails(wait_any(std::array{worker.flush(), job.workers[1].flush()}), Code::invalid_argument));
}

TEST_F(Rpcs, PastTheBudgetACallerWaitsAndAContinuationIsRefused) {
  const Keys many = first_keys(400);
  const Floats values(many.size());
  const Rpc first = table.put(many, values);
  const Rpc second = table.put(many, values);
  EXPECT_TRUE(first.ready());
  EXPECT_FALSE(second.ready());
  Status on_loop;
  first.then([&](const Status&) { on_loop = table.put(many, values).wait(); });
  second.wait().value();
  EXPECT_TRUE(fails(on_loop, Code::busy, "in flight"));
}

TEST_F(Rpcs, AWritesUnseenErrorComesFromTheNextFlushBarrierOrClose) {
  const Table full = job.table({.name = "full", .dim = 1, .max_rows_per_shard = 1});
  const auto fail_unseen = [&] { (void)full.put(keys, Floats(3)); };
  fail_unseen();
  EXPECT_TRUE(fails(worker.flush().wait(), Code::limit_reached, R"(put to table "full")"));
  EXPECT_TRUE(succeeds(worker.flush().wait()));
  (void)table.put(keys, Floats(1));
  EXPECT_TRUE(fails(worker.barrier("b", {.count = 1}).wait(), Code::invalid_argument, "floats"));
  EXPECT_FALSE(full.put(keys, Floats(3)).wait().ok());
  EXPECT_TRUE(succeeds(worker.flush().wait()));
  fail_unseen();
  EXPECT_TRUE(fails(worker.close(), Code::limit_reached));
}

TEST_F(Rpcs, HandlesThatOutliveTheirWorkerGiveClosed) {
  (void)table.put(keys, Floats{1, 2, 3});
  job.workers.pop_front();
  EXPECT_THAT(pull(job.worker().find_table("t").value(), keys), ElementsAre(1, 2, 3));
  const Rpc late = table.pull(keys, slots);
  EXPECT_TRUE(fails(late.wait(), Code::closed));
  EXPECT_EQ(slots.status(), Code::closed);
  EXPECT_TRUE(fails(table.count(), Code::closed));
  Code reported = Code::pending;
  late.then([&](const Status& status) { reported = status.code(); });
  EXPECT_EQ(reported, Code::closed);
}

TEST(Rpc, AContinuationMayDestroyItsWorker) {
  Job job({.way = Way::tcp});
  const auto worker = std::make_shared<std::optional<Worker>>(std::move(job.worker()));
  (*worker)->flush().then([worker](const Status&) { worker->reset(); });
  EXPECT_TRUE(succeeds(job.scheduler->wait()));
}

TEST(Interrupts, EndTheWaitAndNotTheCall) {
  Job job({.workers = 2});
  const Rpc barrier = job.worker().barrier("b");
  {
    int asked = 0;
    const InterruptCheck check([&] { return ++asked == 3; });
    EXPECT_TRUE(fails(barrier.wait(), Code::cancelled, "interrupted"));
  }
  EXPECT_TRUE(succeeds(job.workers[1].barrier("b").wait()));
  EXPECT_TRUE(succeeds(barrier.wait()));
}

}  // namespace
}  // namespace shardwire
