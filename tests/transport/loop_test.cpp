#include <shardwire/broker/asio_loop.hpp>

#include <gmock/gmock.h>

#include <future>

#include "transport/sim/simulation.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

TEST(AsioLoop, RunsInTheBackgroundWhenNobodyWaits) {
  AsioLoop loop;
  std::promise<std::thread::id> runner;
  loop.post([&] { runner.set_value(std::this_thread::get_id()); });
  EXPECT_NE(runner.get_future().get(), std::this_thread::get_id());
  loop.stop();
}

TEST(AsioLoop, GivesWayToACallerThatWaits) {
  AsioLoop loop;
  const auto caller = std::this_thread::get_id();
  std::atomic<bool> ran_here = false;
  Task look = [&] {
    ran_here = std::this_thread::get_id() == caller;
    if (!ran_here) loop.post(look);
  };
  std::promise<void> in_background;
  loop.post([&] {
    in_background.set_value();
    look();
  });
  in_background.get_future().wait();
  EXPECT_TRUE(loop.run_until([&] { return ran_here.load(); }, never));
}

TEST(AsioLoop, IsRunByOneThreadAtATime) {
  AsioLoop loop;
  int total = 0;
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 2000; ++i) loop.run([&] { ++total; });
      });
    }
  }
  EXPECT_EQ(total, 8000);
}

TEST(AsioLoop, StopsWaitingAtTheDeadline) {
  AsioLoop loop;
  EXPECT_FALSE(loop.run_until([] { return false; }, loop.now() + 1ms));
}

TEST(AsioLoop, DoesNotSleepOnAPollerThatHasWork) {
  struct Ring : Poller {
    bool poll() override { return filled && !drained.exchange(true); }
    bool arm() override { return std::exchange(filled, true); }  // Work comes at the last moment.
    bool filled = false;
    std::atomic<bool> drained = false;
  };
  AsioLoop loop;
  const auto ring = std::make_shared<Ring>();
  loop.run([&] { loop.add_poller(ring); });
  EXPECT_TRUE(loop.run_until([&] { return ring->drained.load(); }, never));
}

TEST(Simulation, TimersFireInOrderOfVirtualTimeUnlessDestroyed) {
  Simulation simulation(1);
  const auto loop = simulation.make_loop();
  std::vector<Duration> fired;
  std::vector<Timer> timers;
  loop->run([&] {
    for (const Duration wait : {3h, 1h, 2h}) {
      timers.push_back(loop->at(Time(wait), [&] { fired.push_back(loop->now() - Time()); }));
    }
    timers.pop_back();
  });
  simulation.run_for(24h);
  EXPECT_THAT(fired, testing::ElementsAre(1h, 3h));
}

}  // namespace
}  // namespace shardwire
