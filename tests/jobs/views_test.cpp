// The metrics endpoint, as a real Prometheus sees it, and `shardwire top`.
#include <httplib.h>
#include <nlohmann/json.hpp>

#include <thread>

#include "tests/jobs/process.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using testing::Not;

const std::string awkward_name = R"(a\"b\\c\n\x1b[31m)"
                                 "\u00e9";

httplib::Response get(const std::string& address, const std::string& path) {
  const httplib::Result result = httplib::Client("http://" + address).Get(path);
  return result ? result.value() : httplib::Response();
}

json top_of(const std::string& address) {
  Process top("shardwire top --once --json --interval 0.3 " + address);
  EXPECT_EQ(top.wait(), 0) << top.output();
  return json::parse(top.output());
}

class Prometheus {
 public:
  explicit Prometheus(const std::string& target) {
    write_file(scratch_ / "config",
               json{{"global", {{"scrape_interval", "200ms"}}},
                    {"scrape_configs",
                     {{{"job_name", "job"}, {"static_configs", {{{"targets", {target}}}}}}}}}
                   .dump());
    process_.emplace("prometheus --web.listen-address 127.0.0.1:0 --config.file " +
                     scratch_ / "config" + " --storage.tsdb.path " + scratch_ / "data");
    address_ = process_->await("msg=\"Listening on\" address=");
  }

  /// Waits until the query has a result.
  json ask(const std::string& query) const {
    for (;; std::this_thread::yield()) {
      const httplib::Result reply =
          httplib::Client("http://" + address_)
              .Get("/api/v1/query", {{"query", query}}, httplib::Headers());
      if (!reply || reply->status == 503) continue;
      const json result = json::parse(reply->body).at("data").at("result");
      if (!result.empty()) return result.front();
    }
  }
  json value_of(const std::string& query) const { return ask(query).at("value").at(1); }

 private:
  Scratch scratch_;
  std::optional<Process> process_;
  std::string address_;
};

TEST(Views, PrometheusCountsTheCallsThatWereMadeAndNamesStayText) {
  Process job("shardwire run --servers 2 --workers 2 --metrics 127.0.0.1:0 -- probe counted");
  const std::string address = job.await("serving metrics at ");
  job.await("counted");

  const Prometheus prometheus(address);
  prometheus.ask(R"(shardwire_up{node="worker 1"} == 0)");  // It has left, and still counts.
  EXPECT_EQ(prometheus.value_of(R"(sum(shardwire_calls_total{call="pull",status="ok"}))"), "200");
  EXPECT_EQ(prometheus.value_of(R"(sum(shardwire_call_duration_seconds_count{call="update"}))"),
            "60");
  EXPECT_EQ(prometheus.value_of(R"(sum(shardwire_call_bytes_total{call="pull"}))"), "16000");
  EXPECT_EQ(prometheus.value_of("sum(shardwire_table_keys_total)"), "1300");
  EXPECT_EQ(prometheus.value_of("sum(shardwire_table_rows)"), "5");
  EXPECT_EQ(prometheus.ask("shardwire_table_rows > 0").at("metric").at("table"), awkward_name);

  EXPECT_EQ(prometheus.value_of("count(shardwire_table_rows)"), "6");

  const Scratch scratch;
  const std::string page = get(address, "/metrics").body;
  write_file(scratch / "page", page);
  EXPECT_TRUE(exits("promtool check metrics < " + scratch / "page", 0, ""));
  Process top("shardwire top --once --interval 0.01 " + address);
  EXPECT_EQ(top.wait(), 0);
  EXPECT_THAT(top.output(), HasSubstr("\n" + awkward_name + " "));
  EXPECT_THAT(top.output(), HasSubstr(R"(Barrier "\x1b[2J\"": 1 of 3)"));
  EXPECT_THAT(page + top.output(), Not(HasSubstr("\x1b")));
  EXPECT_EQ(top_of(address).at("tables").at(2).at("name"), awkward_name);
}

TEST(Views, TopPointsAtTheLateWorkerAndTheHotShard) {
  Process job(
      "shardwire run --servers 2 --shards 2 --workers 3 --metrics 127.0.0.1:0 -- probe lopsided");
  const std::string address = job.await("serving metrics at ");
  for (const char* worker : {"[worker 0] running", "[worker 1] running", "[worker 2] running"})
    job.await(worker);
  json view = top_of(address);
  while (view.at("barriers").empty() || view.at("barriers").at(0).at("entered") != 2 ||
         view.at("late").empty() || view.at("hottest_shard").is_null())
    view = top_of(address);
  EXPECT_EQ(view.at("late"), json{"worker 2"});
  EXPECT_EQ(view.at("hottest_shard"), "server 1 (shard 1)");
  EXPECT_GT(view.at("workers").at(0).at("p99_seconds"), 0);
  EXPECT_TRUE(exits("shardwire top --once " + address, 0, "Late for barriers: worker 2\n"));
}

TEST(Views, TheHealthCheckNamesWhoIsMissingSilentOrDead) {
  Process scheduler("shardwire scheduler --metrics 127.0.0.1:0");
  const std::string address = scheduler.await("serving metrics at ");
  const auto health = [&] {
    const httplib::Response response = get(address, "/health");
    return std::to_string(response.status) + " " + response.body;
  };
  EXPECT_EQ(health(), "503 unhealthy\nwaiting for server 0\n");
  const std::string at = scheduler.await("listening on ");
  std::optional<Process> server("shardwire server --scheduler " + at);
  server->await("joined as");
  while (health() != "200 healthy\n") std::this_thread::yield();
  server->freeze();
  EXPECT_EQ(health(), "503 unhealthy\nserver 0 (shard 0) does not answer\n");
  server.reset();
  while (health().find("server 0 is dead") == std::string::npos) std::this_thread::yield();
}

TEST(Views, BeyondLoopbackTheyNeedTheToken) {
  // In a network namespace of its own, so that no other host can reach the port.
  EXPECT_TRUE(exits(R"(unshare --user --map-root-user --net sh -c 'ip link set lo up
    SHARDWIRE_TOKEN=secret shardwire run --metrics 0.0.0.0:9400 -- sh -c "
      SHARDWIRE_TOKEN=wrong shardwire top --once 127.0.0.1:9400 2>&1 | grep wants &&
      shardwire top --once --interval 0.01 127.0.0.1:9400"')",
                    0, "Up for"));
}

TEST(Views, TopSaysWhatItNeeds) {
  EXPECT_TRUE(exits("shardwire top", 2, "address"));
  EXPECT_TRUE(exits("shardwire top nonsense", 1, "nonsense"));
}

}  // namespace
}  // namespace shardwire
