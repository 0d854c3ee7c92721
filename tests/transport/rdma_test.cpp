// The RDMA broker's use of its device. These run in the Soft-RoCE guest.
#include <shardwire/resource.hpp>

#include <sys/resource.h>

#include <cstdlib>

#include "actors/runtime/platform.hpp"
#include "storage/segment.hpp"
#include "tests/matchers.hpp"
#include "transport/rdma/connector.hpp"

namespace shardwire {
namespace {

/// One end of a trusted link, which keeps the frames that it gets. For use on the link's loop.
struct RdmaEnd final : Link::Observer {
  explicit RdmaEnd(std::shared_ptr<Link> its_link) : link(std::move(its_link)) {
    link->start(*this);
    link->trust();
  }
  RdmaEnd(const RdmaEnd&) = delete;
  RdmaEnd& operator=(const RdmaEnd&) = delete;
  ~RdmaEnd() override { link->close(); }

  void on_frame(Frame&& frame) override { frames.push_back(std::move(frame)); }
  void on_broken(const Status& cause) override { failure = cause; }

  std::shared_ptr<Link> link;
  std::vector<Frame> frames;
  Status failure;
};

/// A loop with its RDMA links.
struct RdmaNode {
  RdmaNode() = default;
  RdmaNode(const RdmaNode&) = delete;
  RdmaNode& operator=(const RdmaNode&) = delete;
  ~RdmaNode() { loop->stop(); }

  Broker& broker() const { return *loop->find_broker("rdma"); }

  /// Checks `condition` on the loop until it holds, and gives up after a minute.
  bool eventually(const Condition& condition) const {
    const Time deadline = loop->now() + std::chrono::minutes(1);
    bool holds = false;
    while (!holds && loop->now() < deadline) loop->run([&] { holds = condition(); });
    return holds;
  }

  std::unique_ptr<Loop> loop = real_platform().make_loop();
  std::deque<RdmaEnd> ends;
  std::unique_ptr<Listener> listener;
};

/// Two loops of this process, with links from one to the other.
struct RdmaNodes {
  RdmaNodes() {
    server.loop->run([&] {
      const auto accept = [&](std::shared_ptr<Link> link) {
        server.ends.emplace_back(std::move(link));
      };
      server.listener =
          server.broker().listen({"rdma", "0.0.0.0", 0}, Broker::Reach::any_host, accept).value();
    });
  }

  /// Adds a link, and sends `payload` over it each way. Returns whether it came back whole.
  bool add_link(const Bytes& payload) {
    const std::size_t index = client.ends.size();
    client.loop->run([&] {
      client.ends.emplace_back(client.broker().connect(server.listener->address()))
          .link->send({.parts = {payload}});
    });
    const auto has_frame = [index](const RdmaNode& node) {
      return node.eventually(
          [&] { return node.ends.size() > index && !node.ends[index].frames.empty(); });
    };
    if (!has_frame(server)) return false;
    server.loop->run([&] { server.ends[index].link->send(server.ends[index].frames[0]); });
    return has_frame(client) &&
           std::ranges::equal(client.ends[index].frames[0].parts[0].span(), payload.span());
  }

  RdmaNode server;
  RdmaNode client;
};

/// Fills `bytes` so that a piece that is lost, repeated or out of place shows.
Bytes numbered(const MutableBytes& bytes, std::size_t first = 0) {
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes.data()[i] = static_cast<std::byte>((first + i) % 251);
  }
  return bytes;
}

// The guest's root has the capability.
TEST(Rdma, WithCapIpcLockSegmentsPastTheLimitAreNotCopied) {
  rlimit before{};
  getrlimit(RLIMIT_MEMLOCK, &before);
  const rlimit low{65'536, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &low), 0);
  RdmaNodes nodes;
  const Bytes payload = numbered(MutableBytes(Segment::create(262'144).value()));
  EXPECT_TRUE(nodes.add_link(payload));
  setrlimit(RLIMIT_MEMLOCK, &before);
  std::uint64_t copied = 0;
  nodes.client.loop->run([&] { copied = nodes.client.broker().counters().copied_bytes; });
  const std::uint64_t copied_to_send = copied - payload.size();  // The echo is copied as it comes.
  EXPECT_LT(copied_to_send, payload.size() / 16);
}

TEST(Rdma, ADialerAsksForItsTrafficClass) {
  setenv("SHARDWIRE_RDMA_TRAFFIC_CLASS", "106", 1);
  RdmaNode node;
  unsetenv("SHARDWIRE_RDMA_TRAFFIC_CLASS");
  const char* host = std::getenv("RXE_ADDR");
  ASSERT_NE(host, nullptr);
  std::optional<int> traffic_class;
  std::optional<rdma::Connector> listener;
  node.loop->run([&] {
    listener.emplace(dynamic_cast<AsioLoop&>(*node.loop), [&](const rdma::Connector::Event& event) {
      if (event.asker) traffic_class = event.asker->route.path_rec->traffic_class;
    });
    node.ends.emplace_back(node.broker().connect(listener->listen({"rdma", host, 0}, {host})));
  });
  EXPECT_TRUE(node.eventually([&] { return traffic_class.has_value(); }));
  node.loop->run([&] { listener.reset(); });
  EXPECT_EQ(traffic_class, 106);
}

}  // namespace
}  // namespace shardwire
