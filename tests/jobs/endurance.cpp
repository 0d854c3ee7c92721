// A worker for long or large runs under `shardwire run`. Its argument says which.
#include <shardwire/shardwire.hpp>

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <numeric>
#include <semaphore>
#include <thread>

namespace sw = shardwire;

namespace {

constexpr std::size_t mib = std::size_t{1} << 20U;

/// The memory of the launcher's process group: this worker, and the server.
std::size_t job_bytes() {
  std::size_t pages = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (std::isdigit(name[0]) == 0 || getpgid(std::stoi(name)) != getpgrp()) continue;
    std::size_t mapped = 0;
    std::size_t resident = 0;
    std::ifstream(entry.path() / "statm") >> mapped >> resident;
    pages += resident;
  }
  return pages * getpagesize();
}

bool grew_less_than(std::size_t before, std::size_t most) {
  const std::size_t after = job_bytes();
  std::cout << "the job's memory went from " << before / 1024 << " KiB to " << after / 1024
            << " KiB\n";
  return after < before + most;
}

bool many_calls(const sw::Worker& worker, int millions) {
  const sw::Table table = worker.table({.name = "t", .dim = 1}).value();
  const std::array<sw::Key, 1> key{1};
  const std::array<float, 1> one{1};
  std::vector<float> rows(250);
  std::vector<sw::Rpc> calls(2 * rows.size());
  std::binary_semaphore started(0);
  std::size_t before = 0;
  for (int round = 0; round < 2000 * millions; ++round) {
    // Start the calls from a continuation, so that the round's requests share system calls.
    worker.flush().then([&](const sw::Status&) {
      for (std::size_t i = 0; i < rows.size(); ++i) {
        calls[2 * i] = table.add(key, one);
        calls[(2 * i) + 1] = table.pull(key, std::span(rows).subspan(i, 1));
      }
      started.release();
    });
    worker.flush().wait().value();
    started.acquire();
    sw::wait_all(calls).value();
    if (round == 1000) before = job_bytes();
  }
  return rows.back() == 5e5F * static_cast<float>(millions) && grew_less_than(before, 2 * mib);
}

bool huge_call(const sw::Worker& worker) {
  constexpr std::size_t dim = 4096;
  const sw::Table table = worker.table({.name = "t", .dim = dim}).value();
  std::vector<sw::Key> keys(270'000);  // 4.1 GiB of rows.
  std::iota(keys.begin(), keys.end(), 0);
  const auto value_of = [](sw::Key key) { return key % 97 == 0 ? static_cast<float>(key) : 0; };
  for (sw::Key key = 0; key < keys.size(); key += 97)
    (void)table.put(std::array{key}, std::vector(dim, value_of(key)));

  sw::Slots slots = worker.slots(keys.size(), dim).value();
  std::ranges::fill(slots.values(), -1);
  table.pull(keys, slots, {.create = false}).wait().value();
  return worker.dead_nodes().value().empty() && std::ranges::all_of(keys, [&](sw::Key key) {
           return std::ranges::count(slots[key], value_of(key)) == dim;
         });
}

/// Adam is slower than a socket, so the shard cannot keep up with these 2 GiB of gradients.
bool flood(const sw::Worker& worker) {
  const sw::Table table = worker.table({.name = "t", .dim = 1024, .optimizer = sw::Adam{}}).value();
  std::vector<sw::Key> keys(256);
  std::iota(keys.begin(), keys.end(), 0);
  const std::vector<float> gradients(keys.size() * 1024, 1);
  table.update(keys, gradients).wait().value();
  const std::size_t before = job_bytes();
  for (int call = 0; call < 2048; ++call) (void)table.update(keys, gradients);
  return grew_less_than(before, 32 * mib) && worker.flush().wait().ok();
}

/// The peak counts everything: the program, its links, and what it maps of its peers.
bool reduce_a_gib(const sw::Worker& worker) {
  std::vector<float> values(1024 * mib / sizeof(float), 1);
  for (const sw::Wire wire : {sw::Wire::float32, sw::Wire::bf16}) {
    worker.world().all_reduce(values, sw::Op::sum, {.wire = wire}).wait().value();
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const std::size_t beyond = (usage.ru_maxrss * 1024) - (1024 * mib);
  std::cout << "the peak was " << beyond / 1024 << " KiB beyond the buffer\n";
  const auto expected = static_cast<float>(worker.size() * worker.size());
  return beyond < 64 * mib &&
         std::ranges::all_of(values, [=](float value) { return value == expected; });
}

/// Runs an embedded job for an even `number`, and a job of three linked nodes for an odd one.
void run_a_job(int number) {
  std::atomic<int> heard = 0;
  const auto extensions = sw::Extensions().add_hook<sw::CallFinished>(
      sw::Role::worker, [&](const sw::CallFinished&) { ++heard; });
  sw::Settings settings{.servers = 1, .workers = 1, .shards = 2, .metrics = "127.0.0.1:0"};
  std::vector<sw::Node> nodes;
  if (number % 2 == 1) {
    settings.scheduler = nodes.emplace_back(sw::start_scheduler(settings).value()).address();
    nodes.push_back(sw::start_server(settings).value());
  }
  sw::Worker worker = sw::join(settings, extensions).value();
  const std::array<sw::Key, 3> keys{1, 2, 3};
  sw::Slots rows = worker.slots(keys.size(), 4096).value();
  worker.table({.name = "t", .dim = 4096}).value().pull(keys, rows).wait().value();
  worker.close().value();
  for (const sw::Node& node : nodes) node.wait().value();
  if (heard != 1) throw std::runtime_error("the hook did not hear of the call");
}

bool a_thousand_jobs() {
  const auto count = [](const char* folder) {
    return std::ranges::distance(std::filesystem::directory_iterator(folder));
  };
  const auto measure = [&] {
    std::ifstream maps("/proc/self/maps");
    const auto mappings = std::count(std::istreambuf_iterator(maps), {}, '\n');
    const auto heap = static_cast<std::ptrdiff_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
    const std::array all{count("/proc/self/task"), count("/proc/self/fd"), mappings, heap};
    std::cout << all[0] << " threads, " << all[1] << " descriptors, " << all[2] << " mappings, "
              << all[3] << " bytes of heap\n";
    return all;
  };
  const auto at_first = measure();
  for (int i = 0; i < 300; ++i) run_a_job(i);  // The allocator's and the libraries' caches fill.
  const auto before = measure();
  for (int i = 0; i < 1000; ++i) run_a_job(i);
  // A joined thread stays listed in /proc for a moment.
  while (count("/proc/self/task") != at_first[0]) std::this_thread::yield();
  const auto after = measure();
  return after[1] == at_first[1] && after[2] < before[2] + 16 && after[3] < before[3] + 64'000;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view mode = argc == 2 ? argv[1] : "";
  if (mode == "restarts") return a_thousand_jobs() ? 0 : 1;
  const sw::Worker worker = sw::join().value();
  if (mode == "calls") return many_calls(worker, 2) ? 0 : 1;
  if (mode == "more-calls") return many_calls(worker, 10) ? 0 : 1;
  if (mode == "reduce") return reduce_a_gib(worker) ? 0 : 1;
  if (mode == "huge") return huge_call(worker) ? 0 : 1;
  return mode == "flood" && flood(worker) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
