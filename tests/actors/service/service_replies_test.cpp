// Tests how much memory a service's replies occupy on the node that hosts the service.
#include <shardwire/testing/gtest.hpp>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

struct ReplyTracker {
  std::size_t alive() const {
    return std::ranges::count_if(replies, [](const auto& reply) { return !reply.expired(); });
  }

  std::vector<std::weak_ptr<Resource>> replies;
  std::size_t most_alive = 0;
};

/// Replies with 1 MiB in which every byte is the index of the call.
struct LargeReplier : Service<wire::Empty, wire::Empty> {
  explicit LargeReplier(ReplyTracker* reply_tracker) : tracker(reply_tracker) {}
  void on(const wire::Empty& /*request*/, const ServerCall<wire::Empty>& call) override {
    const auto heap = std::make_shared<GrowingHeap>();
    std::ranges::fill(heap->grow_by(1U << 20U), static_cast<std::byte>(tracker->replies.size()));
    tracker->replies.push_back(heap);
    tracker->most_alive = std::max(tracker->most_alive, tracker->alive());
    call.answer({}, Bytes(heap));
  }
  ReplyTracker* tracker;
};

struct LargeReplies : testing::Test {
  std::vector<ServiceRpc<wire::Empty>> call_many() {
    const auto service = job.worker(0).service<wire::Empty, wire::Empty>("large");
    std::vector<ServiceRpc<wire::Empty>> calls;
    while (calls.size() < 24) calls.push_back(service.call(NodeId{Role::server}, {}));
    return calls;
  }

  static void expect_in_order(const std::vector<ServiceRpc<wire::Empty>>& calls) {
    for (std::size_t i = 0; i < calls.size(); ++i) {
      ASSERT_TRUE(succeeds(calls[i].wait()));
      EXPECT_EQ(*calls[i].answers()[0].payload.data(), static_cast<std::byte>(i));
    }
  }

  ReplyTracker tracker;
  TestJob job{
      {.extensions = Extensions().add_service<LargeReplier>(Role::server, "large", &tracker)}};
};

TEST_F(LargeReplies, TheHostHoldsAFewAtATimeAndFreesThemAfterwards) {
  expect_in_order(call_many());
  EXPECT_LE(tracker.most_alive, 5);
  job.run_for(1s);
  EXPECT_LE(tracker.alive(), 1);
}

TEST_F(LargeReplies, ResetLinksLoseAndRepeatNone) {
  const auto calls = call_many();
  for (int resets = 0; resets < 12; ++resets) {
    job.run_for(700us);
    job.reset("worker 0", "server 0");
  }
  expect_in_order(calls);
  EXPECT_LE(tracker.most_alive, 5);
}

}  // namespace
}  // namespace shardwire
