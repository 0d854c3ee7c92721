#include <shardwire/testing/gtest.hpp>

#include <google/protobuf/wrappers.pb.h>

#include <numeric>
#include <thread>

#include "storage/schema/partitioner.hpp"
#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using Number = google::protobuf::Int64Value;
using Text = google::protobuf::StringValue;

Number number(std::int64_t value) {
  Number message;
  message.set_value(value);
  return message;
}

Text text(const std::string& value) {
  Text message;
  message.set_value(value);
  return message;
}

std::string string_of(const Bytes& bytes) { return {bytes.as<const char>().data(), bytes.size()}; }

struct Tally : Service<Number, Number> {
  void on(const Number& request, const ServerCall<Number>& call) override {
    call.answer(number(total += request.value()), call.payload());
  }
  std::int64_t total = 0;
};

/// Runs the command that the request's text names.
struct CommandService : Service<Text, Text> {
  void on(const Text& request, const ServerCall<Text>& call) override {
    const std::string& command = request.value();
    if (command == "who")
      call.answer(text(fmt::format("{} for {}", to_string(call.node()), call.caller())));
    if (command == "throw") throw std::runtime_error("no luck");
    if (command == "throw 7") throw 7;
    if (command == "refuse") call.fail({Code::busy, "not now"});
    if (command == "too few") call.answer({}, Values::copy_of(std::array{std::string("one")}));
    if (command == "keep") kept.push_back(call);
    if (command == "release") {
      for (const ServerCall<Text>& other : std::exchange(kept, {})) other.answer(text("late"));
      call.answer();
    }
    if (command == "thread") helper = std::jthread([call] { call.answer(text("from afar")); });
    if (command != "label") return;
    std::vector<std::string> labels;
    for (std::size_t i = 0; i < call.keys().size(); ++i) {
      labels.push_back(fmt::format("{}@{}{}", call.keys()[i], call.node().rank,
                                   call.values().size() == 0 ? "" : string_of(call.values()[i])));
    }
    call.answer({}, Values::copy_of(labels));
  }
  std::vector<ServerCall<Text>> kept;
  std::jthread helper;
};

Extensions services_on_every_role() {
  Extensions extensions;
  for (const Role role : {Role::scheduler, Role::server, Role::worker})
    extensions.add_service<Tally>(role, "tally").add_service<CommandService>(role, "commands");
  return extensions;
}

template <class Reply>
auto replies_of(const ServiceRpc<Reply>& rpc) {
  rpc.wait().value();
  std::vector<std::decay_t<decltype(Reply().value())>> replies;
  for (const Answer<Reply>& answer : rpc.answers()) replies.push_back(answer.reply.value());
  return replies;
}

std::vector<std::string> values_of(const ServiceRpc<Text>& rpc) {
  rpc.wait().value();
  const Values values = rpc.values();
  std::vector<std::string> all(values.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = string_of(values[i]);
  return all;
}

using testing::ElementsAre;

TEST(Services, AnswerOnEveryRoleOverEveryKindOfLink) {
  for (const Way way : {Way::embedded, Way::tcp, Way::shm, Way::sim}) {
    Job job({.way = way, .settings = {.shards = 2}, .extensions = services_on_every_role()});
    const auto commands = job.worker().service<Text, Text>("commands");
    const std::vector hosts{NodeId{Role::worker}, NodeId{Role::server, 0, 1},
                            NodeId{Role::scheduler}};
    EXPECT_THAT(replies_of(commands.call(hosts, text("who"))),
                ElementsAre("worker 0 for 0", "server 0 (shard 1) for 0", "the scheduler for 0"));

    const View<int> payload = allocate<int>(300'000);
    std::iota(payload.data(), payload.data() + payload.size(), 0);
    const auto echo = job.worker().service<Number, Number>("tally").call(
        hosts, {}, payload.as<const std::byte>());
    echo.wait().value();
    for (const Answer<Number>& answer : echo.answers()) {
      EXPECT_TRUE(std::ranges::equal(answer.payload.span_of<const int>(), payload.span()));
      EXPECT_EQ(answer.payload.resource() == payload.resource(), way == Way::embedded);
    }
    EXPECT_THAT(
        values_of(commands.call_keyed(Keys{3, 1, 3}, text("label"),
                                      Values::copy_of(std::array<std::string, 3>{"a", "", "ccc"}))),
        ElementsAre("3@0a", "1@0", "3@0ccc"));
    if (way == Way::sim) continue;
    EXPECT_THAT(replies_of(commands.call(Role::server, text("thread"))),
                ElementsAre("from afar", "from afar"));
  }
}

struct ServiceCalls : testing::Test {
  TestJob job{{.servers = 3,
               .workers = 2,
               .settings = {.chunk_bytes = 64},
               .extensions = services_on_every_role()}};
  Client<Number, Number> tally = job.worker(1).service<Number, Number>("tally");
  Client<Text, Text> commands = job.worker(1).service<Text, Text>("commands");
  NodeId server{Role::server};
};

TEST_F(ServiceCalls, ReachEachHostOnceAndInOrderWhileLinksReset) {
  for (const Role role : {Role::scheduler, Role::server, Role::worker}) {
    std::vector<ServiceRpc<Number>> calls;
    for (int i = 0; i < 200; ++i) {
      calls.push_back(tally.call(role, number(1), copy_of(std::as_bytes(std::span(&i, 1)))));
      job.run_for(20us);
      if (i % 20 == 19)
        job.reset("worker 1",
                  std::array{"scheduler", "server 0", "worker 0"}.at(static_cast<int>(role)));
    }
    for (int i = 0; i < 200; ++i) {
      EXPECT_THAT(replies_of(calls[i]), testing::Each(i + 1));
      EXPECT_THAT(calls[i].answers().at(0).payload.span_of<const int>(), ElementsAre(i));
    }
  }
}

TEST_F(ServiceCalls, GiveEachHostsStatus) {
  job.freeze("server 0");
  job.kill("server 2");
  const auto rpc = tally.call(Role::server, number(5), {}, {.timeout = 2s});
  EXPECT_TRUE(rpc.answers().empty());
  EXPECT_TRUE(fails(rpc.wait(), Code::unreachable, "service \"tally\": lost server 2"));
  const std::vector<Answer<Number>> answers = rpc.answers();
  EXPECT_TRUE(fails(answers.at(0).status, Code::timed_out, "server 0"));
  EXPECT_TRUE(answers.at(0).status.may_have_applied());
  EXPECT_EQ(answers.at(1).reply.value(), 5);
  EXPECT_TRUE(fails(answers.at(2).status, Code::unreachable, "server 2"));
}

TEST_F(ServiceCalls, AHandlerThatFailsFailsOnlyThatCall) {
  const auto outcome = [&](const char* command) {
    return commands.call(server, text(command)).wait();
  };
  EXPECT_TRUE(fails(outcome("throw"), Code::service_error, "the handler threw: no luck"));
  EXPECT_TRUE(fails(outcome("throw 7"), Code::service_error, "the handler threw"));
  EXPECT_TRUE(fails(outcome("refuse"), Code::busy, "not now"));
  EXPECT_TRUE(fails(outcome("do nothing"), Code::service_error, "unanswered"));
  EXPECT_TRUE(fails(commands.call_keyed(Keys{1, 1}, text("too few")).wait(), Code::service_error,
                    "2 keys need"));
  EXPECT_TRUE(succeeds(outcome("who")));
}

TEST_F(ServiceCalls, OneThatIsAnsweredLaterHoldsUpNoOther) {
  const auto kept = commands.call(server, text("keep"), {}, {.read_only = true});
  EXPECT_THAT(replies_of(tally.call(server, number(2))), ElementsAre(2));
  job.worker(1).flush().wait().value();
  EXPECT_FALSE(kept.ready());
  job.worker(0).service<Text, Text>("commands").call(server, text("release")).wait().value();
  EXPECT_THAT(replies_of(kept), ElementsAre("late"));
}

TEST_F(ServiceCalls, OutliveTheirRpcsAsWritesDo) {
  (void)tally.call(NodeId{Role::worker, 0}, number(3));
  (void)commands.call(server, text("refuse"));
  EXPECT_TRUE(fails(job.worker(1).flush().wait(), Code::busy, "not now"));
  EXPECT_THAT(replies_of(tally.call(Role::worker, number(0))), ElementsAre(3, 0));
}

TEST_F(ServiceCalls, FindAWorkersReplacement) {
  const NodeId other{Role::worker, 0};
  EXPECT_THAT(replies_of(tally.call(other, number(3))), ElementsAre(3));
  job.kill("worker 0");
  job.run_for(2s);
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_TRUE(fails(tally.call(other, number(1)).wait(), Code::unreachable, "worker 0"));
  job.restart("worker 0").value();
  EXPECT_THAT(replies_of(tally.call(other, number(1))), ElementsAre(1));
}

TEST_F(ServiceCalls, ShareTheirLinksWithCollectivesAcrossAReplacement) {
  const NodeId other{Role::worker, 0};
  const auto all_reduce = [&] {
    std::array<Floats, 2> values{Floats(100'000, 1), Floats(100'000, 2)};
    EXPECT_TRUE(succeeds(wait_all(std::array{job.worker(0).world().all_reduce(values[0]),
                                             job.worker(1).world().all_reduce(values[1])})));
    EXPECT_TRUE(values[1] == Floats(100'000, 3));
  };
  EXPECT_THAT(replies_of(tally.call(other, number(3))), ElementsAre(3));
  all_reduce();
  EXPECT_THAT(replies_of(tally.call(other, number(1))), ElementsAre(4));
  job.restart("worker 0").value();
  wait_all(std::array{job.worker(0).barrier("back"), job.worker(1).barrier("back")}).value();
  all_reduce();
  EXPECT_THAT(replies_of(tally.call(other, number(1))), ElementsAre(1));
}

TEST_F(ServiceCalls, ToAndFromAFrozenWorkerFailOnceItIsDeclaredDead) {
  const NodeId other{Role::worker, 0};
  const auto frozen_workers_tally = job.worker(0).service<Number, Number>("tally");
  tally.call(other, number(1)).wait().value();
  frozen_workers_tally.call(NodeId{Role::worker, 1}, number(1)).wait().value();
  job.partition("worker 0", "scheduler");
  job.freeze("worker 0");
  const auto stuck = tally.call(other, number(1));
  job.run_for(11s);
  ASSERT_TRUE(stuck.ready());
  EXPECT_TRUE(fails(stuck.wait(), Code::unreachable, "lost worker 0"));
  EXPECT_TRUE(fails(frozen_workers_tally.call(NodeId{Role::worker, 1}, number(1)).wait(),
                    Code::refused, "declared dead"));
}

TEST_F(ServiceCalls, OneThatIsKeptPastItsDeadlineGivesItsCreditBack) {
  const auto kept = commands.call(server, text("keep"), map_pages(5U << 20U), {.timeout = 20s});
  const auto stale = commands.call(server, text("keep"), {}, {.timeout = 1s});
  EXPECT_TRUE(succeeds(commands.call(server, text("who"), {}, {.timeout = 30s}).wait()));
  EXPECT_TRUE(fails(kept.wait(), Code::timed_out));
  EXPECT_TRUE(fails(stale.wait(), Code::timed_out));
  EXPECT_FALSE(stale.wait().may_have_applied());
}

TEST_F(ServiceCalls, KeysGoWhereATablesDoOrWhereTheCallerSays) {
  Keys keys = first_keys(100);
  keys.insert(keys.end(), {7, Key(-1), 7});
  const auto own = job.worker(0).service<Text, Text>(
      "commands", [](Key key, std::size_t shards) { return key / 10 % shards; });
  const auto hashed = commands.call_keyed(keys, text("label"));
  const std::vector<std::string> by_hash = values_of(hashed);
  const std::vector<std::string> by_own = values_of(own.call_keyed(keys, text("label")));
  EXPECT_GT(hashed.answers().size(), 10);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    EXPECT_EQ(by_hash.at(i),
              fmt::format("{}@{}", keys[i], Partitioner(ByHash{}, 1024).shard_of(keys[i], 3)));
    EXPECT_EQ(by_own.at(i), fmt::format("{}@{}", keys[i], keys[i] / 10 % 3));
  }
  EXPECT_TRUE(values_of(commands.call_keyed({}, text("label"))).empty());
}

TEST_F(ServiceCalls, BadArgumentsAreRefusedAndReachNobody) {
  const auto refused = [](const Rpc& rpc, const char* why) {
    return fails(rpc.wait(), Code::invalid_argument, why);
  };
  for (const NodeId& host : {NodeId{Role::server, 3},
                             {Role::server, 0, 1},
                             {Role::server, 1, -1},
                             {Role::worker, 2},
                             {Role::worker, -1}})
    EXPECT_TRUE(refused(tally.call(std::vector{server, host}, number(1)), "the job has no"));
  EXPECT_TRUE(
      refused(commands.call(server, text(std::string(2U << 20U, 'x'))), "a message may have"));
  EXPECT_TRUE(refused(tally.call(server, number(1), map_pages(65U << 20U)), "a payload may have"));
  EXPECT_TRUE(refused(
      tally.call_keyed(Keys{1, 2}, number(1), Values::copy_of(std::array{std::string("x")})),
      "2 keys need"));
  const Worker& worker = job.worker(0);
  EXPECT_TRUE(
      refused(worker.service<Number, Number>("tally", [](Key key, std::size_t) { return key; })
                  .call_keyed(Keys{0, 3}, number(1)),
              "shard 3 of 3"));
  EXPECT_TRUE(refused(worker.service<Number, Number>("").call(server, {}), "name must have"));
  EXPECT_THAT(replies_of(tally.call(server, number(0))), ElementsAre(0));

  for (const Role role : {Role::scheduler, Role::server, Role::worker})
    EXPECT_TRUE(fails(worker.service<Text, Text>("none").call(role, {}).wait(), Code::not_found,
                      "no such service"));
  Job plain({});
  EXPECT_TRUE(fails(plain.worker().service<Text, Text>("none").call(Role::worker, {}).wait(),
                    Code::not_found, "worker 0 has no services"));
  EXPECT_TRUE(fails(join({}, services_on_every_role().add_service<Tally>(Role::server, "tally")),
                    Code::invalid_argument, "added twice"));
}

}  // namespace
}  // namespace shardwire
