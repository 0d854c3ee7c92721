#include <shardwire/testing/gtest.hpp>

#include <numeric>
#include <random>

#include "tests/actors/job.hpp"
#include "tests/actors/on_all.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;

/// The parameter is the number of workers. The last worker is the one that misbehaves or fails.
struct CollectiveFaults : testing::TestWithParam<int> {
  using Start = std::function<Rpc(const Group&, Floats&)>;

  static Rpc sum(const Group& group, Floats& buffer) { return group.all_reduce(buffer); }

  std::vector<Rpc> start(int workers, const Start& call) {
    std::vector<Rpc> calls;
    calls.reserve(size);
    for (int rank = 0; rank < workers; ++rank)
      calls.push_back(call(job.worker(rank).world(), values[rank]));
    return calls;
  }

  void expect_conflict(const Start& most, const Start& odd, const char* one, const char* other) {
    std::vector<Rpc> calls = start(last, most);
    calls.push_back(odd(job.worker(last).world(), values[last]));
    for (const Rpc& call : calls) {
      EXPECT_EQ(call.wait().code(), Code::conflict);
      EXPECT_THAT(call.wait().message(), AllOf(HasSubstr(one), HasSubstr(other)));
    }
  }

  /// Checks that a group of the first `workers` ranks can all-reduce buffers filled with 1.
  void expect_a_right_sum(int workers) {
    std::vector<int> ranks(workers);
    std::iota(ranks.begin(), ranks.end(), 0);
    for (Floats& buffer : values) std::ranges::fill(buffer, 1);
    std::vector<Rpc> calls;
    calls.reserve(workers);
    for (const int rank : ranks)
      calls.push_back(sum(job.worker(rank).group(ranks).value(), values[rank]));
    EXPECT_TRUE(succeeds(wait_all(calls)));
    for (const int rank : ranks)
      EXPECT_TRUE(values[rank] == Floats(count, static_cast<float>(workers)));
  }

  int size = GetParam();
  int last = size - 1;
  std::string victim = "worker " + std::to_string(last);
  std::size_t count = size > 8 ? 8192 : 409'600;
  std::vector<Floats> values{static_cast<std::size_t>(size), Floats(count, 1)};
  TestJob job{{.servers = 0, .workers = size}};
};

INSTANTIATE_TEST_SUITE_P(Workers, CollectiveFaults, testing::Values(2, 3, many_workers));

TEST_P(CollectiveFaults, EveryRankSeesBothSidesOfADisagreement) {
  expect_conflict(
      sum,
      [&](auto& group, Floats& buffer) {
        return group.all_reduce(std::span(buffer).first(count - 2));
      },
      std::to_string(count).c_str(), std::to_string(count - 2).c_str());
  expect_conflict(
      sum,
      [](auto& group, Floats& buffer) { return group.all_reduce({buffer.data(), 1, Type::int32}); },
      "float32", "1 int32");
  expect_conflict(
      sum, [](auto& group, Floats& buffer) { return group.all_reduce(buffer, Op::max); }, "by sum",
      "by max");
  expect_conflict(
      sum, [](auto& group, Floats&) { return group.barrier(); }, "all_reduce", "barrier");
  expect_conflict([](auto& group, Floats& buffer) { return group.broadcast(buffer, 0); },
                  [](auto& group, Floats& buffer) { return group.broadcast(buffer, 1); }, "root 0",
                  "root 1");

  // In an all_to_all, only the sender and the receiver know the count that they disagree on.
  const auto exchange = [&](std::size_t from_first) {
    return [&, from_first](const Group& group, Floats& buffer) {
      std::vector<std::size_t> receives(size, 1);
      receives.front() = from_first;
      return group.all_to_all(std::span(buffer).first(size), std::vector<std::size_t>(size, 1),
                              std::span(buffer).last(size - 1 + from_first), receives);
    };
  };
  expect_conflict(exchange(1), exchange(0), "worker 0 sends 1", "expects 0");
  expect_a_right_sum(size);
}

TEST_P(CollectiveFaults, ADeathReleasesTheOthersAndANewGroupWorks) {
  on_all(job, size, [](auto& world, int) { return world.barrier(); }).value();
  const std::vector<Rpc> calls = start(size, sum);
  job.expect(victim, "worker 0", &wire::Header::has_piece);
  const auto death = job.now();
  job.kill(victim);
  for (int rank = 0; rank < last; ++rank)
    EXPECT_TRUE(fails(calls[rank].wait(), Code::unreachable, victim));
  EXPECT_LT(job.now() - death, 1s);
  EXPECT_TRUE(fails(job.worker(0).world().barrier().wait(), Code::unreachable, victim));
  expect_a_right_sum(last);

  // Survivors learn of a replacement at different times, so collectives include the replacement
  // only after a `Worker::barrier`.
  job.restart(victim).value();
  job.run_for(10ms);
  EXPECT_TRUE(
      fails(job.worker(0).world().barrier().wait(), Code::unreachable, "worker.barrier first"));
  on_all(job, size, [&](auto&, int rank) { return job.worker(rank).barrier("again"); }).value();
  expect_a_right_sum(size);
}

TEST_P(CollectiveFaults, WhoeverGivesUpReleasesTheOthers) {
  const std::vector<std::pair<Start, std::string>> ways{
      {[](auto& group, Floats& buffer) { return (void)sum(group, buffer), Rpc(); },
       "Rpc was destroyed"},
      {[](auto& group, Floats& buffer) { return group.broadcast(buffer, 99); }, "root is 99"},
      {[](auto& group, Floats& buffer) {
         return group.all_reduce(std::as_writable_bytes(std::span(buffer)));
       },
       "bytes cannot be reduced"}};
  for (const auto& [give_up, cause] : ways) {
    const std::vector<Rpc> calls = start(last, sum);
    const auto then = job.now();
    const Rpc own = give_up(job.worker(last).world(), values[last]);
    for (const Rpc& call : calls) {
      EXPECT_THAT(call.wait().message(), AllOf(HasSubstr(victim + " gave up"), HasSubstr(cause)));
    }
    EXPECT_LT(job.now() - then, 1s);
  }
  expect_a_right_sum(size);
}

TEST_P(CollectiveFaults, ALateRankIsNamedAndNoBufferIsTouchedAfterwards) {
  const auto calls = start(
      last, [](auto& group, Floats& buffer) { return group.all_reduce(buffer, Op::sum, {2s}); });
  for (const Rpc& call : calls)
    EXPECT_TRUE(fails(call.wait(), Code::timed_out, victim + " did not take part"));
  for (Floats& buffer : values) std::ranges::fill(buffer, 5);
  EXPECT_FALSE(sum(job.worker(last).world(), values[last]).wait().ok());
  job.run_for(1s);
  for (int rank = 0; rank < last; ++rank) EXPECT_TRUE(values[rank] == Floats(count, 5));
  expect_a_right_sum(size);
}

TEST(CollectiveFaults, LinksThatResetChangeNoSum) {
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    const int size = seed % 5 == 0 ? 10 : 3;
    TestJob job({.servers = 0, .workers = size, .seed = seed});
    std::mt19937_64 random(seed);
    const auto anyone = [&] { return "worker " + std::to_string(random() % size); };
    for (int round = 0; round < 40; ++round) {
      const std::size_t count = round % 10 == 9 ? 250'000 : random() % 3000;
      std::vector<Floats> values(size, Floats(count, 1));
      std::vector<Rpc> calls;
      calls.reserve(size);
      for (int rank = 0; rank < size; ++rank)
        calls.push_back(job.worker(rank).world().all_reduce(values[rank]));
      for (int fault = 0; fault < 3; ++fault) {
        job.run_for(std::chrono::microseconds(random() % 400));
        job.reset(anyone(), random() % 8 == 0 ? "scheduler" : anyone());
      }
      ASSERT_TRUE(succeeds(wait_all(calls)));
      for (const Floats& buffer : values)
        ASSERT_TRUE(buffer == Floats(count, static_cast<float>(size)));
    }
  }
}

TEST(CollectiveFaults, ARankMayLeaveAsSoonAsItHasFinished) {
  TestJob job({.servers = 0, .workers = 3});
  on_all(job, 3, [](auto& world, int) { return world.barrier(); }).value();
  std::vector<Floats> values(3, Floats{1});
  const std::array calls{job.worker(0).world().all_reduce(values[0]),
                         job.worker(1).world().all_reduce(values[1]),
                         job.worker(2).world().all_reduce(values[2])};
  for (int delayed = 0; delayed < 2;) {
    const Message message = job.step().value();
    if (message.to() != "worker 1" || !message.header().has_piece()) continue;
    job.delay(message, message.from() == "worker 0" ? 100ms : 5s);
    ++delayed;
  }
  calls[0].wait().value();
  EXPECT_TRUE(succeeds(job.worker(0).close()));
  EXPECT_FALSE(calls[1].ready());
  EXPECT_TRUE(succeeds(calls[1].wait()));
  EXPECT_EQ(values[1], Floats{3});
  EXPECT_TRUE(
      fails(job.worker(1).world().barrier().wait(), Code::unreachable, "worker 0 has left"));
}

TEST(CollectiveFaults, AGroupWithAReplacementSharesNoSequenceWithPointToPointMessages) {
  TestJob job({.servers = 0, .workers = 2});
  Floats one{1};
  wait_all(std::array{job.worker(0).world().send(one, 1), job.worker(1).world().receive(one, 0)})
      .value();
  job.restart("worker 0").value();
  on_all(job, 2, [&](auto&, int rank) { return job.worker(rank).barrier("again"); }).value();
  EXPECT_TRUE(succeeds(on_all(job, 2, [](auto& world, int) { return world.barrier(); })));
}

TEST(CollectiveFaults, ClosingWaitsOnlyAWhileForAWorkerOutOfReach) {
  TestJob job({.servers = 0, .workers = 2});
  on_all(job, 2, [](auto& world, int) { return world.barrier(); }).value();
  job.partition("worker 0", "worker 1");
  EXPECT_TRUE(fails(job.worker(0).close(), Code::timed_out, "did not reach worker 1"));
  EXPECT_LT(job.now(), 11s);
  EXPECT_THAT(job.worker(1).dead_nodes().value(), testing::IsEmpty());
}

TEST(CollectiveFaults, AWorkerThatCannotListenIsNamed) {
  Cluster cluster(Way::tcp);
  const Node scheduler = cluster.start_scheduler({.servers = 0, .workers = 2});
  const auto good = cluster.start_worker({.scheduler = scheduler.address(), .rank = 0});
  const auto bad = cluster.start_worker(
      {.scheduler = scheduler.address(), .listen = scheduler.address(), .rank = 1});
  const Worker first = Cluster::finish_joining(good).value();
  const Worker second = Cluster::finish_joining(bad).value();
  const Rpc waiting = first.world().barrier();
  EXPECT_TRUE(fails(second.world().barrier().wait(), Code::system_error, "already in use"));
  EXPECT_TRUE(fails(waiting.wait(), Code::system_error, "worker 1: cannot listen"));
}

TEST(CollectiveFaults, BadBuffersAreNamed) {
  Job job({.way = Way::embedded});
  const Group world = job.worker().world();
  Floats four(4);
  std::vector<double> doubles(4);
  const std::array<std::size_t, 1> three{3};
  const std::span all(four);
  EXPECT_TRUE(
      fails(world.all_gather(all.first(3), four).wait(), Code::invalid_argument, "has 4, not 3"));
  EXPECT_TRUE(fails(world.reduce_scatter(four, doubles).wait(), Code::invalid_argument, "float64"));
  EXPECT_TRUE(
      fails(world.all_gather(all.first(3), all.last(3)).wait(), Code::invalid_argument, "overlap"));
  Floats other(4);
  EXPECT_TRUE(fails(world.all_to_all(four, three, other, three).wait(), Code::invalid_argument,
                    "add up to 3, not 4"));
  job.worker().close().value();
  EXPECT_TRUE(fails(world.barrier().wait(), Code::closed));
}

}  // namespace
}  // namespace shardwire
