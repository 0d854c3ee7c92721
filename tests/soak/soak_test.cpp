// Real processes work while their links are cut and they freeze. SOAK_SECONDS says for how long.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <fstream>
#include <random>
#include <span>
#include <thread>

#include "tests/jobs/process.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

double resident_mib(const std::deque<Process>& nodes) {
  std::size_t pages = 0;
  for (const Process& node : nodes) {
    std::size_t mapped = 0;
    std::size_t resident = 0;
    std::ifstream(fmt::format("/proc/{}/statm", node.pid())) >> mapped >> resident;
    pages += resident;
  }
  return static_cast<double>(pages * getpagesize()) / (1 << 20);
}

/// The median of one fifth of the samples.
double typical(std::vector<double> samples, std::size_t fifth) {
  const auto part = std::span(samples).subspan(fifth * samples.size() / 5, samples.size() / 5);
  std::ranges::sort(part);
  return part[part.size() / 2];
}

TEST(Soak, TotalsAreExactAndMemoryIsFlat) {
  const char* given = std::getenv("SOAK_SECONDS");
  const std::chrono::seconds time(given == nullptr ? 15 : std::stoi(given));
  const Scratch folder;
  std::deque<Process> nodes;
  const std::string environment = "env SHARDWIRE_TIMEOUT=60 SHARDWIRE_SCHEDULER=" +
                                  nodes.emplace_back("soak_node scheduler").await("listening on ");
  for (int i = 0; i < 2; ++i) nodes.emplace_back(environment + " soak_node server");
  for (const char* transport : {"auto", "auto", "auto", "tcp"}) {
    nodes.emplace_back(fmt::format("{} SHARDWIRE_TRANSPORT={} soak_node worker {} {}", environment,
                                   transport, time.count(), folder / "saves"));
  }
  const auto workers = std::ranges::subrange(nodes.begin() + 3, nodes.end());
  for (Process& worker : workers) worker.await("running");

  std::mt19937 random(1);
  std::vector<double> memory;
  int freezes = 0;
  for (const auto end = std::chrono::steady_clock::now() + time;
       std::chrono::steady_clock::now() < end;) {
    memory.push_back(resident_mib(nodes));
    const std::size_t cut = random() % nodes.size();
    kill(nodes[cut].pid(), SIGUSR1);
    std::this_thread::sleep_for(1ms * (random() % 200));
    if (memory.size() % 8 != 0) continue;
    // A node that loses the scheduler has under a second to be back, so it is not frozen just then.
    std::this_thread::sleep_for(1s);
    const std::size_t frozen = random() % nodes.size();
    nodes[frozen].freeze();
    if (frozen != 0 && cut != 0 && cut != frozen) kill(nodes[cut].pid(), SIGUSR1);
    std::this_thread::sleep_for(1ms * (random() % 2000));
    nodes[frozen].thaw();
    ++freezes;
  }

  for (Process& node : nodes) ASSERT_EQ(node.wait(), 0) << node.output();
  for (Process& worker : workers) fmt::print("a worker's {}\n", worker.await("exact: "));
  fmt::print("{} cuts and {} freezes; MiB by fifths of the time:", memory.size(), freezes);
  for (std::size_t fifth = 0; fifth < 5; ++fifth) fmt::print(" {:.0f}", typical(memory, fifth));
  fmt::print("\n");
  // In a short run, buffers and pools are still filling.
  EXPECT_LT(typical(memory, 4), typical(memory, 1) * (time < 5min ? 1.5 : 1.05));
}

}  // namespace
}  // namespace shardwire
