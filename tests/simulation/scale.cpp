// Simulates a large job, and counts the messages of each phase: scale WORKERS SHARDS [REPLICAS]
#include <shardwire/testing/harness.hpp>

#include <fmt/core.h>

#include <numeric>

namespace sw = shardwire;

namespace {

constexpr int rounds = 3;
constexpr std::size_t batch = 16;

void simulate(int workers, int shards, int replicas) {
  sw::Harness job({.servers = shards, .workers = workers, .settings = {.replicas = replicas}});
  sw::Traffic counted;
  const auto report = [&](const char* phase) {
    const sw::Traffic now = job.traffic();
    fmt::print("{:<22}{:>10}{:>16}{:>16}\n", phase, now.messages - counted.messages,
               now.scheduler_messages - counted.scheduler_messages,
               now.scheduler_bytes - counted.scheduler_bytes);
    counted = now;
  };
  fmt::print("{:<22}{:>10}{:>16}{:>16}\n", "", "messages", "the scheduler's", "its bytes");
  report("join");

  std::vector<sw::Table> tables;
  tables.reserve(workers);
  for (int rank = 0; rank < workers; ++rank)
    tables.push_back(
        job.worker(rank).table({.name = "t", .dim = 1, .optimizer = sw::Sgd{.lr = 1}}).value());
  report("open a table");

  const std::vector<float> gradients(batch, -1);
  std::vector<sw::Key> keys(batch);
  std::vector<sw::Rpc> barriers(workers);
  for (int round = 0; round < rounds; ++round) {
    for (int rank = 0; rank < workers; ++rank) {
      std::iota(keys.begin(), keys.end(), rank);
      (void)tables[rank].update(keys, gradients);
      barriers[rank] = job.worker(rank).barrier("step");
    }
    sw::wait_all(barriers).value();
  }
  report("3 steps with barriers");
  job.run_for(std::chrono::seconds(10));
  report("10 s idle");
  if (replicas > 1) {
    job.kill("server 0");
    job.run_for(std::chrono::milliseconds(500));
    report("0.5 s with a failover");
    job.run_for(std::chrono::milliseconds(500));
    report("0.5 s with its death");
  }

  keys.resize(workers + batch);
  std::iota(keys.begin(), keys.end(), 0);
  std::vector<float> rows(keys.size());
  tables.front().pull(keys, rows).wait().value();
  if (std::reduce(rows.begin(), rows.end()) != static_cast<float>(rounds * batch * workers)) {
    throw std::runtime_error("the rows do not add up");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) throw std::runtime_error("usage: scale WORKERS SHARDS [REPLICAS]");
  simulate(std::stoi(argv[1]), std::stoi(argv[2]), argc == 4 ? std::stoi(argv[3]) : 1);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
