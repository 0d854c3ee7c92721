// The RDMA broker's use of its device. These run in the Soft-RoCE guest.
#include <shardwire/resource.hpp>

#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "actors/runtime/real_platform.hpp"
#include "storage/memory/segment.hpp"
#include "tests/jobs/process.hpp"
#include "tests/matchers.hpp"
#include "transport/rdma/connector.hpp"

namespace shardwire {
namespace {

/// One end of a trusted link, which keeps the frames that it gets. For use on the link's loop.
struct RdmaEnd final : Link::Observer {
  explicit RdmaEnd(std::shared_ptr<Link> new_link) : link(std::move(new_link)) {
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

// Root in the guest has CAP_IPC_LOCK.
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

std::size_t pinned_kib() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmPin:";) continue;
  std::size_t kib = 0;
  status >> kib;
  return kib;
}

/// Those of all processes, because the kernel lists each under the id of the thread that made it.
std::size_t completion_queues() {
  Process list("rdma resource show cq");
  EXPECT_EQ(list.wait(), 0) << list.output();
  std::istringstream lines(list.output());
  std::size_t count = 0;
  for (std::string line; std::getline(lines, line);)
    count += line.find(" pid ") != std::string::npos ? 1 : 0;
  return count;
}

TEST(Rdma, ManyLinksShareTheirBuffersAndCompletionQueues) {
  constexpr std::size_t half = 12;
  RdmaNodes nodes;
  const Bytes payload = numbered(allocate_bytes(100'000));
  for (std::size_t i = 0; i < half; ++i) ASSERT_TRUE(nodes.add_link(payload));
  const std::size_t pinned_by_half = pinned_kib();
  for (std::size_t i = 0; i < half; ++i) ASSERT_TRUE(nodes.add_link(payload));
  EXPECT_THAT((pinned_kib() - pinned_by_half) / half / 2,
              testing::AllOf(testing::Gt(0), testing::Le(32)));  // For each end.
  EXPECT_THAT(completion_queues(), testing::AllOf(testing::Ge(2), testing::Le(4)));
}

/// How often the device has answered "receiver not ready".
std::size_t refused_messages() {
  std::size_t count = 0;
  std::ifstream("/sys/class/infiniband/rxe0/ports/1/hw_counters/send_rnr_err") >> count;
  return count;
}

// The server's loop is held up while its links get more messages than it has shared receives. It
// then closes most of them, with their receives still taken.
TEST(Rdma, LinksOutlastAnEmptySharedReceiveQueue) {
  constexpr std::size_t links = 28;
  constexpr std::size_t kept = 2;
  constexpr std::size_t frames = 40;
  const auto payload = [](std::size_t frame) { return numbered(allocate_bytes(2000), frame); };
  RdmaNodes nodes;
  auto& [server, client] = nodes;
  for (std::size_t i = 0; i < links; ++i) ASSERT_TRUE(nodes.add_link(payload(0)));
  const auto send_on = [&](std::size_t first, std::size_t end) {
    client.loop->run([&] {
      for (std::size_t link = first; link < end; ++link) {
        for (std::size_t i = 1; i <= frames; ++i)
          client.ends[link].link->send({.parts = {payload(i)}});
      }
    });
    // More often than any finite retry count allows.
    const std::size_t enough = refused_messages() + (10 * (end - first));
    EXPECT_TRUE(client.eventually([&] { return refused_messages() > enough; }));
  };
  server.loop->run([&] {
    send_on(0, links - kept);
    send_on(links - kept, links);
    for (std::size_t link = 0; link < links - kept; ++link) server.ends[link].link->close();
  });
  for (std::size_t link = links - kept; link < links; ++link) {
    const RdmaEnd& end = server.ends[link];
    ASSERT_TRUE(server.eventually([&] { return end.frames.size() > frames || !end.failure.ok(); }));
    ASSERT_TRUE(succeeds(end.failure));
    for (std::size_t i = 1; i <= frames; ++i)
      EXPECT_TRUE(std::ranges::equal(end.frames[i].parts[0].span(), payload(i).span()));
  }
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
      if (event.request_id) traffic_class = event.request_id->route.path_rec->traffic_class;
    });
    node.ends.emplace_back(node.broker().connect(listener->listen({"rdma", host, 0}, {host})));
  });
  EXPECT_TRUE(node.eventually([&] { return traffic_class.has_value(); }));
  node.loop->run([&] { listener.reset(); });
  EXPECT_EQ(traffic_class, 106);
}

}  // namespace
}  // namespace shardwire
