// The RDMA broker's use of its device. These run in the Soft-RoCE guest.
#include <shardwire/resource.hpp>

#include <cstdlib>

#include "actors/runtime/platform.hpp"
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
};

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
