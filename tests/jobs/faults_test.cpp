// Faults of real processes and sockets.
#include <netinet/in.h>
#include <unistd.h>

#include <csignal>
#include <deque>

#include "tests/jobs/process.hpp"

namespace shardwire {
namespace {

using testing::HasSubstr;

/// A plain connection to a loopback address.
class Socket {
 public:
  explicit Socket(const std::string& address)
      : fd_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const auto port = static_cast<in_port_t>(std::stoi(address.substr(address.find(':') + 1)));
    const sockaddr_in peer{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    EXPECT_EQ(connect(fd_, reinterpret_cast<const sockaddr*>(&peer), sizeof peer), 0);
  }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() { close(fd_); }

  void say(const std::string& text) const {
    EXPECT_GT(send(fd_, text.data(), text.size(), MSG_NOSIGNAL), 0);
  }

  std::string read_until_closed() const {
    std::string text;
    for (char byte = 0; read(fd_, &byte, 1) == 1;) text += byte;
    return text;
  }

 private:
  int fd_;
};

/// A scheduler and a server, started by hand.
struct Faults : testing::Test {
  void start(int workers) {
    scheduler.emplace("shardwire scheduler --dead-after 2 --workers " + std::to_string(workers));
    address = scheduler->await("listening on ");
    server.emplace("shardwire server --scheduler " + address);
    server->await("joined as server 0");
  }

  std::string probe(const std::string& mode, int rank = 0) const {
    return "env SHARDWIRE_SCHEDULER=" + address + " SHARDWIRE_RANK=" + std::to_string(rank) +
           " probe " + mode;
  }

  /// What a worker that is pulling says when `victim` gets `signal`.
  std::string error_after(const std::optional<Process>& victim, int signal) const {
    Process worker(probe("hang"));
    worker.await("running");
    kill(victim->pid(), signal);
    EXPECT_EQ(worker.wait(), 1);
    return worker.output();
  }

  std::optional<Process> scheduler;
  std::optional<Process> server;
  std::string address;
};

TEST_F(Faults, StrangersOnOurPortsTakeNoRankAndDelayNobody) {
  using namespace std::string_literals;
  start(1);
  std::deque<Socket> loiterers;
  for (const std::string& port : {address, server->await("listening on ")}) {
    const Socket browser(port);
    browser.say("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    EXPECT_EQ(browser.read_until_closed(), "");
    loiterers.emplace_back(port);
    loiterers.emplace_back(port).say("\x20\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x82"s);
  }
  EXPECT_TRUE(exits(probe("sum"), 0, "rank 0 of 1 sees 8"));
}

TEST_F(Faults, AFloodOfSilentLinksPushesOutItsOwnOldest) {
  start(1);
  std::deque<Socket> flood;
  for (int i = 0; i < 600; ++i) flood.emplace_back(address);
  EXPECT_EQ(flood.front().read_until_closed(), "");
  EXPECT_TRUE(exits(probe("sum"), 0, "sees 8"));
}

TEST_F(Faults, AnotherVersionIsToldWhyAndAnEarlyPayloadIsCutOff) {
  using namespace std::string_literals;
  start(1);
  const Socket newer(address);
  newer.say("\5\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x82\1\2\x08\x63"s);  // A hello of version 99.
  EXPECT_THAT(newer.read_until_closed(), HasSubstr("protocol versions 99 and 1 do not match"));
  const Socket eager(address);
  eager.say("\5\0\0\0\0\0\0\2\0\0\0\0\0\0\0\0"s);  // Announces 32 MiB.
  EXPECT_EQ(eager.read_until_closed(), "");
}

TEST_F(Faults, AKilledServerIsNamed) {
  start(1);
  const std::string error = error_after(server, SIGKILL);
  EXPECT_THAT(error, HasSubstr("lost server 0"));
  EXPECT_THAT(error, HasSubstr("it closed the connection"));
  EXPECT_THAT(error, testing::Not(HasSubstr("not on this host")));
  EXPECT_EQ(scheduler->wait(), 1);
}

TEST_F(Faults, AFrozenServerIsNamedAndExitsWhenItThaws) {
  start(1);
  EXPECT_THAT(error_after(server, SIGSTOP),
              HasSubstr("lost server 0 (shard 0): it was silent for 2 s"));
  kill(server->pid(), SIGCONT);
  EXPECT_EQ(server->wait(), 1);
}

TEST_F(Faults, AKilledSchedulerEndsEveryNode) {
  start(1);
  EXPECT_THAT(error_after(scheduler, SIGKILL), HasSubstr("lost"));
  EXPECT_EQ(server->wait(), 1);
  EXPECT_THAT(server->output(), HasSubstr("lost the scheduler"));
}

TEST_F(Faults, AKilledWorkerIsReplaced) {
  start(2);
  Process survivor(probe("survive"));
  const Process doomed(probe("idle", 1));
  survivor.await("waiting");
  kill(doomed.pid(), SIGKILL);
  EXPECT_EQ(survivor.await("dead: "), "worker 1");
  EXPECT_THAT(survivor.output(), HasSubstr("lost worker 1"));
  EXPECT_TRUE(exits(probe("sum", 1), 0, "rank 1 of 2 sees 24"));
  for (Process* node : {&survivor, &*server, &*scheduler})
    EXPECT_EQ(node->wait(), 0) << node->output();
}

TEST_F(Faults, AWorkerKilledInsideCollectivesIsNamedByTheOthers) {
  start(3);
  Process first(probe("collect-forever", 0));
  Process second(probe("collect-forever", 1));
  Process doomed(probe("collect-forever", 2));
  doomed.await("are right");
  kill(doomed.pid(), SIGKILL);
  for (Process* survivor : {&first, &second}) {
    EXPECT_EQ(survivor->wait(), 1);
    EXPECT_THAT(survivor->output(), HasSubstr("lost worker 2"));
  }
}

TEST_F(Faults, ARankThatSkipsABarrierIsNamed) {
  start(2);
  const Process skipper(probe("idle", 1));
  scheduler->await("worker 1 joined");
  EXPECT_TRUE(exits("env SHARDWIRE_TIMEOUT=2 " + probe("sum"), 1, "worker 1 did not come in time"));
}

}  // namespace
}  // namespace shardwire
