// Alarms, fan-outs and held requests, in one actor that sends requests to itself.
#include "actors/actor/fan_out.hpp"
#include "actors/actor/held_request.hpp"
#include "actors/config/settings.hpp"
#include "actors/runtime/runtime.hpp"
#include "actors/testing/simulated_pool.hpp"
#include "tests/matchers.hpp"
#include "transport/sim/simulation.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

/// Holds every request, and answers it with the reason if it times out or is cancelled.
struct HoldingActor final : Actor {
  using Handle = shardwire::Handle<Request, PeerLost, LinkChanged>;

  HoldingActor(const Context& given, HoldingActor*& self) : Actor(given) {
    self = this;
    const Address address = endpoint.listen({"sim", "host", 9}, Broker::Reach::this_host).value();
    peer = endpoint.connect(address, "itself", Channel::DialPolicy::listener_is_up);
  }

  using Actor::context;
  using Actor::on;
  void on(Request& request) override {
    if (request.frame.header.has_give_up_task()) return held_requests.cancel(request);
    held.push_back(held_requests.hold(
        request, [](HeldRequest& late) { late.answer({Code::timed_out, "held for too long"}); },
        [](HeldRequest& unwanted, const Status& cause) { unwanted.answer(cause); }));
  }
  static void on(PeerLost& lost) { ADD_FAILURE() << lost.cause; }
  static void on(LinkChanged& change) { EXPECT_EQ(change.state, LinkChanged::State::up); }
  void on(Stop& stop) override { stopped = stop.cause; }

  Endpoint endpoint{loop(), "token", context().self};
  PeerId peer = 0;
  HeldRequests held_requests{context(), endpoint};
  std::vector<std::unique_ptr<HeldRequest>> held;
  Status stopped;
};

struct BuildingBlocks : testing::Test {
  static wire::Header save_request(std::uint64_t task) {
    wire::Header header;
    header.mutable_save()->set_task(task);
    return header;
  }

  /// Runs `task` in the actor, then advances the simulation by one second.
  void run_in_actor(Task task) {
    handle.send(RunTask{std::move(task)});
    simulation.run_for(1s);
  }

  /// Sends `count` requests that time out after a minute.
  void fan_out_to(std::uint64_t count) {
    run_in_actor([&] {
      fan_out = FanOut(actor->context(),
                       [this](FanOut::Answers& received) { replies = std::move(received); });
      for (std::uint64_t task = 0; task < count; ++task)
        actor->endpoint.request(actor->peer, {.frame = {save_request(task)},
                                              .deadline = simulation.now() + 1min,
                                              .then = fan_out.add(task)});
      EXPECT_FALSE(replies);
    });
  }

  Simulation simulation{1};
  Runtime runtime{{[this] { return simulation.make_loop(); }, make_simulated_pool, nullptr},
                  resolve({.log_level = "off"}).value()};
  HoldingActor* actor = nullptr;
  HoldingActor::Handle handle = runtime.spawn<HoldingActor>(runtime.add_loop(), actor);
  FanOut fan_out;
  std::optional<FanOut::Answers> replies;
};

TEST_F(BuildingBlocks, AnAlarmIsCancelledEvenIfItIsAlreadyInTheMailbox) {
  std::array<Alarm, 3> alarms;
  std::string fired;
  run_in_actor([&] {
    const Time soon = simulation.now() + 1ms;
    alarms[0] = actor->context().at(soon, [&] { alarms[1] = {}; });
    alarms[1] = actor->context().at(soon, [&] { fired += "cancelled"; });
    alarms[2] = actor->context().at(soon, [&] { fired += "kept"; });
  });
  EXPECT_EQ(fired, "kept");
}

TEST_F(BuildingBlocks, AnExceptionInAHandlerBecomesStop) {
  run_in_actor([] { throw Error({Code::conflict, "thrown"}); });
  EXPECT_TRUE(fails(actor->stopped, Code::conflict, "thrown"));
}

TEST_F(BuildingBlocks, AFanOutToNobodyEndsInALaterMessage) {
  fan_out_to(0);
  EXPECT_THAT(replies, testing::Optional(testing::IsEmpty()));
}

TEST_F(BuildingBlocks, HeldRequestsEndByAnswerCancellationOrDeadlineAndAFanOutKeepsTheirOrder) {
  fan_out_to(3);
  run_in_actor([&] {
    actor->held.at(2)->answer({});
    actor->held.at(2)->answer({Code::conflict, "only the first answer counts"});
    actor->endpoint.request(actor->peer, {{cancellation_of(save_request(1), {}, true).value()}});
  });
  EXPECT_THAT(fan_out.awaited(), testing::ElementsAre(0));
  simulation.run_for(1min);
  EXPECT_FALSE(fan_out.is_open());
  EXPECT_TRUE(fails(replies.value().at(0).status, Code::timed_out, "held for too long"));
  EXPECT_TRUE(fails(replies.value().at(1).status, Code::cancelled));
  EXPECT_TRUE(succeeds(replies.value().at(2).status));
}

TEST_F(BuildingBlocks, ACommittedRequestIgnoresItsCancellationAndItsDeadline) {
  fan_out_to(1);
  run_in_actor([&] {
    actor->held.at(0)->commit();
    actor->endpoint.request(actor->peer, {{cancellation_of(save_request(0), {}, true).value()}});
  });
  simulation.run_for(2min);
  EXPECT_FALSE(actor->held.at(0)->is_answered());
}

TEST_F(BuildingBlocks, AFanOutCanGiveUpOnOneTarget) {
  fan_out_to(2);
  run_in_actor([&] {
    fan_out.give_up_on(0);
    actor->held.at(0)->answer({Code::conflict, "too late to count"});
  });
  EXPECT_THAT(fan_out.awaited(), testing::ElementsAre(1));
  run_in_actor([&] { fan_out.give_up_on(1); });
  EXPECT_TRUE(succeeds(first_failure(replies.value())));
}

TEST_F(BuildingBlocks, ADestroyedFanOutIgnoresItsReplies) {
  fan_out_to(1);
  run_in_actor([&] {
    fan_out = {};
    actor->held.at(0)->answer({});
  });
  EXPECT_FALSE(replies);
}

}  // namespace
}  // namespace shardwire
