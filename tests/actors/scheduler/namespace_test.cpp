#include "actors/testing/simulated_disk.hpp"
#include "actors/worker/session.hpp"
#include "tests/actors/training.hpp"
#include "tests/actors/warnings.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

struct StandingCluster {
  explicit StandingCluster(std::uint64_t seed = 1, const Extensions& extensions = {})
      : cluster(Way::sim, seed, std::make_shared<SimulatedDisk>(), extensions) {}

  Settings settings() const { return {.scheduler = scheduler.address()}; }

  Worker join(const std::string& name_space, const char* log_level = "off") {
    Settings own = settings();
    own.name_space = name_space;
    own.log_level = log_level;
    return Cluster::finish_joining(cluster.start_worker(own)).value();
  }

  Cluster cluster;
  Node scheduler = cluster.start_scheduler({.servers = 2, .partitions = 4});
  Node first_server = cluster.start_server(settings());
  Node second_server = cluster.start_server(settings());
};

TEST(Namespaces, HaveTheirOwnTablesAndCanBeListedAndDropped) {
  StandingCluster shared;
  const Worker plain = shared.join("");
  Worker trial = shared.join("trial");
  const Table own = plain.table({.name = "t", .dim = 1}).value();
  pull(trial.table({.name = "t", .dim = 2}).value(), {1, 2});
  trial.table({.name = "u", .dim = 2}).value();
  EXPECT_EQ(own.count().value(), 0);
  EXPECT_EQ(plain.tables().value().size(), 1);
  EXPECT_TRUE(fails(plain.find_table("u"), Code::not_found));
  EXPECT_THAT(plain.namespaces().value(), ElementsAre("", "trial"));

  EXPECT_TRUE(fails(plain.drop_namespace("trial"), Code::busy, "worker 1 is still using it"));
  EXPECT_TRUE(fails(plain.drop_namespace("trail"), Code::not_found, "has no tables"));
  trial.close().value();
  EXPECT_EQ(shared.join("trial").find_table("t").value().count().value(), 2);
  plain.drop_namespace("trial").value();
  EXPECT_TRUE(shared.join("trial").tables().value().empty());
  EXPECT_THAT(plain.namespaces().value(), ElementsAre(""));
  EXPECT_TRUE(succeeds(own.count()));
}

TEST(Namespaces, HaveTheirOwnBarriersAndEvents) {
  std::vector<std::string> events;
  Extensions hooks;
  hooks.add_hook<BarrierReleased>(Role::worker,
                                  [&](const auto& event) { events.push_back(event.name); });
  hooks.add_hook<CheckpointSaved>(Role::worker,
                                  [&](const auto& event) { events.push_back(event.folder); });
  StandingCluster shared(1, hooks);
  const Worker first = shared.join("a");
  const Worker second = shared.join("a");
  const Worker other = shared.join("b");
  const Rpc waiting = first.barrier("epoch", {.count = 2});
  EXPECT_TRUE(fails(other.barrier("epoch", {.count = 2, .timeout = 1s}).wait(), Code::timed_out));
  EXPECT_FALSE(waiting.ready());
  EXPECT_TRUE(succeeds(wait_all(std::array{waiting, second.barrier("epoch", {.count = 2})})));
  other.checkpoint("/b").value();
  shared.cluster.simulation().run_for(1s);
  EXPECT_THAT(events, ElementsAre("epoch", "epoch", "epoch", "/b"));
}

TEST(Namespaces, AcceptTheirOwnLosses) {
  StandingCluster shared;
  const Worker careless = shared.join("careless");
  const Worker careful = shared.join("careful");
  const Table accepted = careless.table({.name = "t", .dim = 1}).value();
  const Table lost = careful.table({.name = "t", .dim = 1}).value();
  careful.checkpoint("/careful").value();
  shared.second_server.stop();
  shared.cluster.simulation().run_for(20s);
  const Node replacement = shared.cluster.start_server(shared.settings());
  careless.accept_loss().value();
  EXPECT_TRUE(succeeds(accepted.count()));
  EXPECT_TRUE(succeeds(careless.checkpoint("/careless")));
  EXPECT_TRUE(fails(lost.count(), Code::data_lost));
  EXPECT_TRUE(fails(careful.load("/careful", {.merge = true}), Code::data_lost, "cannot merge"));
  careful.resume("/careful").value();
  EXPECT_TRUE(succeeds(lost.count()));
}

TEST(Namespaces, WithoutThemALoadWarnsBothClients) {
  StandingCluster shared;
  const Worker loader = shared.join("", "warn");
  const Worker apart = shared.join("apart", "warn");
  for (const Worker* worker : {&loader, &apart}) train(*worker, 0, 1);
  loader.checkpoint("/ckpt").value();
  const auto load = [&] {
    loader.load("/ckpt").value();
    shared.cluster.simulation().run_for(1s);
  };
  EXPECT_EQ(warnings_during(load), "");
  Worker bystander = shared.join("", "warn");
  bystander.find_table("adam").value();
  const std::string warnings = warnings_during(load);
  EXPECT_THAT(
      warnings,
      HasSubstr(R"(worker 0 is loading "/ckpt" into tables that worker 2 has open: "adam")"));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 2);
  bystander.close().value();
  EXPECT_EQ(warnings_during(load), "");
}

TEST(Namespaces, AJobOfFixedSizeHasOne) {
  Cluster cluster(Way::sim);
  const Node scheduler = cluster.start_scheduler({.servers = 0, .workers = 2});
  const auto start = [&](const char* name_space) {
    return cluster.start_worker({.scheduler = scheduler.address(), .name_space = name_space});
  };
  const auto first = start("a");
  cluster.simulation().run_for(1s);
  EXPECT_TRUE(
      fails(Cluster::finish_joining(start("b")), Code::refused, R"(namespace "a", not "b")"));
  const Worker second = Cluster::finish_joining(start("a")).value();
  EXPECT_EQ(Cluster::finish_joining(first).value().name_space(), "a");
  EXPECT_TRUE(
      fails(Settings().set("namespace", std::string(256, 'n')), Code::invalid_argument, "255"));
}

/// A client that trains, saves in the background, loads and drops as its seed dictates.
class Trial {
 public:
  Trial(Worker worker, int seed) : worker_(std::move(worker)), random_(seed) {}

  void act() {
    const std::string folder = "/" + worker_.name_space();
    const std::uint32_t choice = random_() % 8;
    if (choice < 2) {
      saving_ =
          worker_.save(folder, {.incremental = true, .state = {{"step", std::to_string(step_)}}});
      return;  // The next trial acts while this save runs.
    }
    saving_.wait().value();
    if (choice == 2) {
      if (const auto loaded = worker_.resume(folder).value())
        step_ = std::stoi(loaded->state.at("step"));
    } else if (choice == 3) {
      worker_.drop_namespace(worker_.name_space()).value();
    } else {
      const int batch = step_++ + static_cast<int>(random_() % 100);
      train(worker_, batch, batch + 1, 20);
    }
  }

  Contents contents() const { return contents_of(worker_); }

 private:
  Worker worker_;
  std::mt19937 random_;
  int step_ = 0;
  Rpc saving_;
};

TEST(Namespaces, EightTrialsOnOneClusterEachGetTheBitsThatTheyGetAlone) {
  constexpr int actions = 25;
  StandingCluster shared;
  std::deque<Trial> trials;
  std::vector<int> turns;
  for (int number = 0; number < 8; ++number) {
    trials.emplace_back(shared.join(fmt::format("trial-{}", number)), number);
    turns.insert(turns.end(), actions, number);
  }
  std::ranges::shuffle(turns, std::mt19937(1));
  for (const int number : turns) trials[number].act();
  std::set<Contents> outcomes;
  for (int number = 0; number < 8; ++number) {
    StandingCluster own(2);
    Trial alone(own.join("alone"), number);
    for (int action = 0; action < actions; ++action) alone.act();
    EXPECT_EQ(trials[number].contents(), alone.contents()) << number;
    outcomes.insert(alone.contents());
  }
  EXPECT_GE(outcomes.size(), 6);  // Only trials that end with a drop may be equal.
}

}  // namespace
}  // namespace shardwire
