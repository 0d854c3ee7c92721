#include <shardwire/resource.hpp>

#include <deque>

#include "tests/matchers.hpp"
#include "transport/delivery/peer.hpp"
#include "transport/sim/simulation.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

struct Inbox : Recipient {
  void deliver(const ReturnAddress& from, Frame&& frame,
               std::shared_ptr<const Frame> earlier_reply) const override {
    requests.push_back({from, std::move(frame), std::move(earlier_reply)});
  }
  void deliver(std::function<void(Reply&)>&& then, Reply::Fate fate, Status&& status, Frame&& frame,
               std::shared_ptr<Frame> request) const override {
    replies.push_back(
        {std::move(then), fate, std::move(status), std::move(frame), std::move(request)});
  }
  void deliver(PeerLost&& lost) const override { losses.push_back(std::move(lost)); }
  void deliver(LinkChanged&& change) const override {
    if (change.new_route) choices.push_back(*change.new_route);
  }

  mutable std::deque<Request> requests;
  mutable std::deque<Reply> replies;
  mutable std::deque<PeerLost> losses;
  mutable std::deque<LinkChanged::NewRoute> choices;
};

/// A client and a server on one simulated loop.
struct Delivery : testing::Test {
  static constexpr std::size_t half_the_credit = (stream_credit_bytes / 2) - request_overhead_bytes;

  /// Runs `action` on the loop, and then lets a second pass.
  void act(const Task& action) {
    loop->run(action);
    simulation.run_for(1s);
  }

  void connect(const char* servers_token) {
    act([&] {
      server.emplace(*loop, servers_token, at_server);
      const Address address = server->listen({"sim", "host", 9}, Broker::Reach::this_host).value();
      peer = client.connect(address, "the server", Channel::DialPolicy::listener_is_up);
    });
  }

  Ticket ask(std::uint64_t stream, std::uint64_t tag, Duration timeout = 1h) {
    Outgoing request{.frame = {.parts = {allocate_bytes(1), {}, {}}},
                     .bytes = half_the_credit,
                     .deadline = loop->now() + timeout,
                     .then = {&at_client, [this, tag](Reply&) { continued = tag; }}};
    request.frame.header.set_stream(stream);
    request.frame.header.set_row_count(tag);
    Ticket ticket;
    act([&] { ticket = client.request(peer, std::move(request)); });
    return ticket;
  }

  std::vector<std::uint64_t> arrived() const {
    std::vector<std::uint64_t> tags;
    tags.reserve(at_server.requests.size());
    for (const Request& request : at_server.requests)
      tags.push_back(request.frame.header.row_count());
    return tags;
  }

  Simulation simulation{1};
  std::unique_ptr<Loop> loop = simulation.make_loop();
  Inbox at_client;
  Inbox at_server;
  Endpoint client{*loop, "token", at_client};
  std::optional<Endpoint> server;
  PeerId peer = 0;
  std::uint64_t continued = 0;  // The tag of the request whose continuation ran last.
};

using testing::ElementsAre;

TEST_F(Delivery, AStreamWaitsForCreditAndBlocksNoOther) {
  connect("token");
  for (const int tag : {1, 2, 3, 4}) ask(20, tag);
  ask(21, 5);
  EXPECT_THAT(arrived(), ElementsAre(1, 2, 5));
  act([&] { server->reply(at_server.requests[1].from); });
  EXPECT_THAT(arrived(), ElementsAre(1, 2, 5, 3));
  ASSERT_EQ(at_client.replies.size(), 1);
  at_client.replies[0].then(at_client.replies[0]);
  EXPECT_EQ(continued, 2);
}

TEST_F(Delivery, AWithdrawnRequestLeavesNoGapAndGetsNoReply) {
  connect("token");
  const Ticket sent = ask(20, 1);
  ask(20, 2);
  const Ticket waiting = ask(20, 3);
  ask(20, 4);
  act([&] {
    EXPECT_TRUE(sent.withdraw());
    EXPECT_FALSE(waiting.withdraw());
    server->reply(at_server.requests[0].from);
  });
  EXPECT_THAT(arrived(), ElementsAre(1, 2, 4));
  EXPECT_EQ(at_server.requests.back().from.sequence, 3);
  EXPECT_TRUE(at_client.replies.empty());
}

TEST_F(Delivery, ADeadlineNamesThePeerAndSaysWhetherTheRequestLeft) {
  connect("token");
  for (const int tag : {1, 2, 3}) ask(20, tag, 1min);
  simulation.run_for(1min);
  ASSERT_EQ(at_client.replies.size(), 3);
  EXPECT_TRUE(fails(at_client.replies[0].status, Code::timed_out, "the server at sim://host:9"));
  EXPECT_EQ(at_client.replies[1].fate, Reply::Fate::unknown);
  EXPECT_EQ(at_client.replies[2].fate, Reply::Fate::unsent);
  act([&] { server->reply(at_server.requests[0].from); });
  EXPECT_EQ(at_client.replies.size(), 3);
}

TEST_F(Delivery, ALostPeerFailsOpenAndLaterRequests) {
  connect("token");
  ask(20, 1);
  act([&] { server.reset(); });
  ask(20, 2);
  ASSERT_EQ(at_client.replies.size(), 2);
  for (const Reply& reply : at_client.replies) {
    EXPECT_TRUE(fails(reply.status, Code::unreachable, "lost the server"));
  }
  EXPECT_EQ(at_client.losses.size(), 1);
}

TEST(ReceivingEnd, RemembersNoMoreThanCreditAllows) {
  using Kind = ReceivingEnd::Arrival::Kind;
  ReceivingEnd stream;
  const auto receive = [&](std::uint64_t sequence, std::uint64_t answered = 0) {
    wire::Header header;
    header.set_sequence(sequence);
    header.mutable_also_answered()->add_numbers(answered);
    return stream.receive(header).kind;
  };
  for (std::uint64_t sequence = 1; sequence <= 1024; ++sequence)
    ASSERT_EQ(receive(sequence), Kind::fresh);
  EXPECT_EQ(receive(1025), Kind::past_credit);
  EXPECT_EQ(receive(1025, 7), Kind::fresh);
  EXPECT_EQ(receive(7), Kind::repeat);
  EXPECT_EQ(receive(1027, 8), Kind::after_gap);
}

TEST_F(Delivery, AWrongTokenGetsNothingThrough) {
  connect("another");
  ask(20, 1);
  EXPECT_TRUE(fails(at_client.replies.at(0).status, Code::refused, "tokens do not match"));
  EXPECT_TRUE(at_server.requests.empty());
}

TEST_F(Delivery, AnotherProtocolVersionIsRefused) {
  Handshake listener(Handshake::Side::listener, {}, *loop, false);
  wire::Header hello = Handshake(Handshake::Side::dialer, {}, *loop, false).hello();
  hello.mutable_hello()->set_version(99);
  EXPECT_TRUE(fails(listener.answer(hello), Code::refused, "versions 99 and 1"));
}

TEST_F(Delivery, ALinkThatFellBackReturnsToTheBetterRouteAndLosesNothing) {
  const auto listen = [&](std::uint16_t port) {
    server->listen({"sim", "host", port}, Broker::Reach::this_host).value();
  };
  act([&] {
    server.emplace(*loop, "token", at_server);
    listen(9);
    peer = client.connect({{{"sim", "host", 7}}, {{"sim", "host", 8}}, {{"sim", "host", 9}}},
                          "the server", Channel::DialPolicy::listener_is_up);
  });
  ask(20, 1);
  simulation.run_for(5min);
  ASSERT_EQ(at_client.choices.size(), 1);
  EXPECT_EQ(at_client.choices[0].skipped_routes.size(), 2);
  act([&] { listen(8); });
  simulation.run_for(21min);
  ASSERT_EQ(at_client.choices.size(), 2);
  EXPECT_EQ(at_client.choices[1].skipped_routes.size(), 1);
  ask(20, 2);
  EXPECT_THAT(arrived(), ElementsAre(1, 2));
  act([&] { server->reply(at_server.requests[0].from); });
  EXPECT_TRUE(succeeds(at_client.replies.at(0).status));
}

TEST_F(Delivery, AnOutageDoesNotLeaveALinkOnARouteThatNeverWorked) {
  act([&] {
    server.emplace(*loop, "token", at_server);
    server->listen({"sim", "host", 8}, Broker::Reach::this_host).value();
    peer = client.connect({{{"sim", "host", 8}}, {{"sim", "host", 9}}}, "the server",
                          Channel::DialPolicy::listener_is_up);
  });
  simulation.network().partition("", "");
  simulation.network().reset("", "");
  ask(20, 1);
  simulation.run_for(25s);
  simulation.network().heal();
  simulation.run_for(1s);
  EXPECT_THAT(arrived(), ElementsAre(1));
  EXPECT_TRUE(at_client.losses.empty());
}

}  // namespace
}  // namespace shardwire
