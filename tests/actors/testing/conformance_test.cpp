#include <shardwire/testing/conformance.hpp>

#include "actors/runtime/real_platform.hpp"
#include "tests/actors/testing/unix_broker.hpp"
#include "tests/matchers.hpp"
#include "transport/sim/simulation.hpp"

namespace shardwire {
namespace {

using Brokers = testing::TestWithParam<std::string>;

INSTANTIATE_TEST_SUITE_P(Conformance, Brokers, testing::ValuesIn(broker_checks()),
                         [](const auto& test) { return test.param; });

TEST_P(Brokers, Tcp) {
  EXPECT_TRUE(
      succeeds(check_broker(GetParam(), {real_platform().make_loop, {"tcp", "127.0.0.1", 0}})));
}

TEST_P(Brokers, Tls) {
  const Platform platform = real_platform({.token = "secret", .encrypt = true});
  EXPECT_TRUE(succeeds(check_broker(GetParam(), {platform.make_loop, {"tcp", "127.0.0.1", 0}})));
}

TEST_P(Brokers, SharedMemoryAcrossProcesses) {
  EXPECT_TRUE(
      succeeds(check_broker(GetParam(), {real_platform().make_loop, {"shm", "here", 0}, true})));
}

TEST_P(Brokers, RdmaAcrossProcesses) {
  const auto check = [] {
    const Status status =
        check_broker(GetParam(), {real_platform().make_loop, {"rdma", "0.0.0.0", 0}, true});
    std::cerr << status;
    _exit(status.ok() ? 0 : 1);
  };
  // Run the check in a re-executed process, because the child of a process that has used RDMA
  // cannot use RDMA after a plain fork.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(check(), testing::ExitedWithCode(0), "ok");
}

TEST_P(Brokers, Local) {
  EXPECT_TRUE(
      succeeds(check_broker(GetParam(), {real_platform().make_loop, {"local", "here", 0}})));
}

TEST_P(Brokers, AUsersOwn) {
  const auto make_loop = [] {
    auto loop = std::make_unique<AsioLoop>();
    loop->add_broker("custom", std::make_unique<example::UnixBroker>(*loop));
    return loop;
  };
  EXPECT_TRUE(succeeds(check_broker(GetParam(), {make_loop, {"custom", "127.0.0.1", 0}})));
}

TEST_P(Brokers, Simulated) {
  Simulation simulation(1);
  EXPECT_TRUE(succeeds(
      check_broker(GetParam(), {[&] { return simulation.make_loop(); }, {"sim", "here", 0}})));
}

/// Wraps the simulated broker, and clears one header field in frames sent on outgoing connections.
class ForgetfulBroker final : public Broker {
 public:
  explicit ForgetfulBroker(Broker& inner) : inner_(inner) {}

  Result<std::unique_ptr<Listener>> listen(const Address& address, Reach reach,
                                           Accept accept) override {
    return inner_.listen(address, reach, std::move(accept));
  }
  std::shared_ptr<Link> connect(const Address& address) override {
    return std::make_shared<ForgetfulLink>(inner_.connect(address));
  }

 private:
  struct ForgetfulLink final : Link {
    explicit ForgetfulLink(std::shared_ptr<Link> link) : inner(std::move(link)) {}
    void start(Observer& observer) override { inner->start(observer); }
    void trust() override { inner->trust(); }
    void lend(std::uint64_t loan, MutableBytes buffer) override {
      inner->lend(loan, std::move(buffer));
    }
    void revoke(std::uint64_t loan) override { inner->revoke(loan); }
    void close() override { inner->close(); }
    Origin origin() const override { return inner->origin(); }
    void send(const Frame& frame) override {
      Frame changed = frame;
      changed.header.clear_also_answered();
      inner->send(changed);
    }
    std::shared_ptr<Link> inner;
  };

  Broker& inner_;
};

TEST(Conformance, AFailureOfTheOtherProcessIsReported) {
  EXPECT_TRUE(
      fails(check_broker(broker_checks().front(),
                         {real_platform().make_loop, {"shm", std::string(200, 'x'), 1}, true}),
            Code::protocol_error, "the name is too long"));
}

TEST(Conformance, CatchesABrokerThatForgetsAField) {
  Simulation simulation(1);
  const auto make_loop = [&] {
    auto loop = simulation.make_loop();
    loop->add_broker("forgetful", std::make_unique<ForgetfulBroker>(*loop->find_broker("sim")));
    return loop;
  };
  EXPECT_TRUE(
      fails(check_broker("every_header_field_round_trips", {make_loop, {"forgetful", "here", 0}}),
            Code::protocol_error, "answered was changed"));
}

}  // namespace
}  // namespace shardwire
