// Runs the manual's C++ as it stands. Each test supplies what the text around a snippet assumes.
#include <shardwire/shardwire.hpp>
#include <shardwire/testing/conformance.hpp>

#include <gmock/gmock.h>
#include <google/protobuf/wrappers.pb.h>

#include <cmath>
#include <thread>

#include "tests/actors/testing/unix_broker.hpp"
#include "tests/scratch.hpp"

// It has a test of its own.
#include <services.9.inc>

namespace manual {
namespace {

using namespace std::chrono_literals;
using Add = google::protobuf::Int64Value;
using Total = Add;
using Request = Add;
using Reply = Add;
using MyBroker = example::UnixBroker;
using testing::Each;

namespace counter {
#include <services.1.inc>
}

struct Echo : sw::Service<Request, Reply> {
  void on(const Request& /*request*/, const sw::ServerCall<Reply>& call) override {
    call.answer({}, call.values());
  }
};

/// Runs `work` on each worker of a job with one server, in a thread each.
void run_job(int workers, const sw::Extensions& added, const auto& work) {
  const sw::Node scheduler = sw::start_scheduler({.workers = workers}).value();
  const sw::Settings settings{.scheduler = scheduler.address()};
  const sw::Node server = sw::start_server(settings, added).value();
  std::vector<std::jthread> threads(workers);
  for (std::jthread& thread : threads)
    thread = std::jthread([&] { work(sw::join(settings, added).value(), server); });
}

struct Manual : testing::Test {
  Manual() { std::filesystem::current_path(scratch / "."); }
  ~Manual() override {
    std::error_code ignored;
    std::filesystem::current_path(former_folder, ignored);
  }

  std::filesystem::path former_folder = std::filesystem::current_path();
  sw::Scratch scratch;
  sw::Worker worker =
      sw::join({.data_dir = scratch / "data"},
               sw::Extensions(counter::extensions).add_service<Echo>(sw::Role::server, "store"))
          .value();
  std::vector<sw::Key> keys{7, 42, 7};
  std::vector<float> rows = std::vector<float>(keys.size() * 64);
  std::vector<float> gradients = std::vector<float>(rows.size(), 1);

  sw::Table make_table(const std::string& name) const {
    const sw::Table table = worker.table({.name = name, .dim = 64}).value();
    table.put(keys, gradients).wait().value();
    return table;
  }
};

TEST_F(Manual, Cpp) {
  const sw::Table items = make_table("items");
#include <cpp.1.inc>
#include <cpp.2.inc>
#include <cpp.3.inc>
  EXPECT_TRUE(status.ok());
  EXPECT_THAT(found, Each(1));
}

TEST_F(Manual, Checkpoints) {
  make_table("items");
  make_table("users");
  const std::string weights = "dense";
  for (const bool resumes : {false, true}) {
    EXPECT_EQ(sw::Checkpoint::open("ckpt").ok(), resumes);
#include <checkpoints.1.inc>
  }
#include <checkpoints.2.inc>
  EXPECT_EQ(worker.find_table("item_emb").value().count().value(), 2);
}

TEST(ManualJobs, Collectives) {
  run_job(3, {}, [](const sw::Worker& worker, const sw::Node& /*server*/) {
    std::vector<float> gradients(4, static_cast<float>(worker.rank()));
    std::vector<float> weights = gradients;
#include <collectives.1.inc>
    EXPECT_THAT(gradients, Each(1));
    EXPECT_THAT(weights, Each(worker.rank() == 1 ? 1 : 2));
  });
}

TEST(ManualJobs, Hooks) {
#include <monitoring.1.inc>
  EXPECT_EQ(worker.size(), 1);
}

TEST(ManualJobs, Brokers) {
#include <brokers.1.inc>
#include <brokers.2.inc>
  EXPECT_TRUE(worker.statistics().brokers.contains("custom"));
}

TEST_F(Manual, Services) {
  const sw::Table items = make_table("items");
  Add add;
  add.set_value(5);
  {
#include <services.3.inc>
    EXPECT_EQ(rpc.answers().at(0).reply.value(), 5);
  }
  const Request request;
  const std::vector<std::vector<float>> vectors{{1}, {2, 3}, {4}};
#include <services.4.inc>
  EXPECT_EQ(found[1].size(), 2 * sizeof(float));
#include <services.5.inc>
}

namespace server_program {
using counter::extensions;
#include <services.2.inc>
}  // namespace server_program

TEST(ManualJobs, AServerProgram) {
  const sw::Node scheduler = sw::start_scheduler({.workers = 1}).value();
  setenv("SHARDWIRE_SCHEDULER", scheduler.address().c_str(), 1);
  std::jthread server([] { EXPECT_EQ(server_program::main(), 0); });
  EXPECT_TRUE(sw::join().value().close().ok());
  server.join();
  unsetenv("SHARDWIRE_SCHEDULER");
}

TEST(ManualJobs, AnOptimizerAndABarrierAcrossRoles) {
  sw::Extensions extensions;
  const std::vector<sw::Key> keys{7};
  std::vector<float> rows(64);
  const std::vector<float> gradients(64, 1);
#include <services.6.inc>
  run_job(1, extensions, [&](const sw::Worker& worker, const sw::Node& server) {
#include <services.7.inc>
    items.update_and_pull(keys, gradients, rows).wait().value();
    EXPECT_THAT(rows, Each(-0.1F));
#include <services.8.inc>
  });
}

TEST_F(Manual, Storage) {
  {
#include <storage.1.inc>
    worker.find_table("items").value().drop().value();
  }
  make_table("items");
  worker.save("ckpt").wait().value();
  std::vector<std::uint8_t> found(keys.size());
  const std::vector<std::uint64_t> offsets{0};
  std::vector<float> vectors(64);
#include <storage.2.inc>
  EXPECT_THAT(vectors, Each(3));
#include <storage.3.inc>
  const int step = 3;
  const std::vector<float> weights{1, 2};
#include <storage.4.inc>
  EXPECT_EQ(saved_step, step);
  EXPECT_EQ(saved.size(), 2);
}

}  // namespace
}  // namespace manual
