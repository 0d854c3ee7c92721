// A worker for tests of whole jobs. Its argument says what it does.
#include <shardwire/shardwire.hpp>

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <numeric>
#include <thread>

#include "training.hpp"

namespace sw = shardwire;

namespace {

int sum(const sw::Worker& worker) {
  const sw::Table table = worker.table({.name = "sum", .dim = 1}).value();
  const std::vector<sw::Key> keys{1, 2, 3, 4, 5, 6, 7, 8};
  std::vector<float> rows(keys.size(), static_cast<float>(worker.rank() + 1));
  (void)table.add(keys, rows);
  worker.barrier("added").wait().value();
  table.pull(keys, rows).wait().value();
  std::cout << "rank " << worker.rank() << " of " << worker.size() << " sees "
            << std::reduce(rows.begin(), rows.end()) << '\n';
  return 0;
}

/// Moves some MiB of rows each way, in slots and in a plain span.
int move_rows(const sw::Worker& worker) {
  constexpr std::size_t dim = 256;
  const sw::Table table = worker.table({.name = "rows", .dim = dim}).value();
  std::vector<sw::Key> keys(3000);
  std::iota(keys.begin(), keys.end(), worker.rank() * keys.size());
  sw::Slots slots = worker.slots(keys.size(), dim).value();
  std::vector<float> plain(keys.size() * dim);
  std::iota(slots.values().begin(), slots.values().end(), 0.0F);
  table.put(keys, slots).wait().value();
  table.pull(keys, plain).wait().value();
  table.add(keys, plain).wait().value();
  table.pull(keys, slots).wait().value();
  for (std::size_t i = 0; i < plain.size(); ++i) {
    if (slots.values()[i] != 2 * static_cast<float>(i)) return 1;
  }
  std::cout << "rows are right\n";
  return 0;
}

/// Runs each kind of collective, on a small and a chunked array. `forever` repeats until one fails.
int collect(const sw::Worker& worker, bool forever) {
  const sw::Group world = worker.world();
  const auto size = static_cast<float>(world.size());
  do {
    for (const std::size_t count : {100, 400'000}) {
      std::vector<float> values(count, 1);
      world.all_reduce(values).wait().value();
      world.reduce(values, 1, sw::Op::sum, {.wire = sw::Wire::bf16}).wait().value();
      world.broadcast(values, 1).wait().value();
      world.reduce_scatter(values, sw::Op::average).wait().value();
      const auto [first, length] = world.block(count, world.group_rank());
      world.all_gather(std::span(values).subspan(first, length), values).wait().value();
      if (values != std::vector(count, size * size)) return 1;
    }
    std::cout << "collectives are right\n" << std::flush;
  } while (forever);
  return 0;
}

/// Worker 2 leaves, and exits only after the others have failed because of that.
int fail(sw::Worker& worker) {
  const sw::Table pids = worker.table({.name = "pids", .dim = 1}).value();
  const std::vector<sw::Key> key{static_cast<sw::Key>(worker.rank())};
  std::vector<float> pid{static_cast<float>(getpid())};
  (void)pids.put(key, pid);
  worker.barrier("told").wait().value();
  if (worker.rank() != 2) worker.barrier("doomed").wait().value();
  pids.pull(std::vector<sw::Key>{0}, pid).wait().value();
  worker.close().value();
  while (kill(static_cast<pid_t>(pid[0]), 0) == 0) std::this_thread::yield();
  return 7;
}

/// Pulls until it is killed, and ignores SIGTERM.
int hang(const sw::Worker& worker) {
  std::signal(SIGTERM, SIG_IGN);
  const sw::Table table = worker.table({.name = "hang", .dim = 1024}).value();
  std::vector<sw::Key> keys(64);
  std::iota(keys.begin(), keys.end(), 0);
  sw::Slots rows = worker.slots(keys.size(), 1024).value();
  worker.barrier("all").wait().value();
  std::cout << "running\n" << std::flush;
  while (true) table.pull(keys, rows).wait().value();
}

/// Adds 1 to some rows 10,000 times, and reads a character halfway. Then gives the totals of all
/// workers.
int count(const sw::Worker& worker) {
  const sw::Table table = worker.table({.name = "count", .dim = 1}).value();
  const std::vector<sw::Key> keys{1, 2, 3, 4};
  const std::vector<float> ones(keys.size(), 1);
  std::vector<float> rows(keys.size());
  for (int i = 1; i <= 10'000; ++i) {
    (void)table.add(keys, ones);
    if (i % 10 == 0) worker.flush().wait().value();
    if (i != 5000) continue;
    std::cout << "halfway\n" << std::flush;
    if (char go = 0; read(STDIN_FILENO, &go, 1) < 0) return 1;
  }
  worker.barrier("counted").wait().value();
  if (collect(worker, false) != 0) return 1;
  table.pull(keys, rows).wait().value();
  std::cout << "totals " << rows[0] << ' ' << rows[1] << ' ' << rows[2] << ' ' << rows[3] << '\n';
  return 0;
}

/// Survives the death of another worker, and then runs `sum` with its replacement.
int survive(const sw::Worker& worker) {
  std::cout << "waiting\n" << std::flush;
  std::cout << worker.barrier("doomed").wait() << '\n';
  std::cout << "dead: " << to_string(worker.dead_nodes().value().at(0)) << '\n' << std::flush;
  while (!worker.dead_nodes().value().empty()) std::this_thread::yield();
  return sum(worker);
}

/// Makes a known number of calls on a table with an awkward name. Worker 0 then stays in the job.
int be_counted(const sw::Worker& worker) {
  const sw::Table table = worker.table({.name = "a\"b\\c\n\x1b[31m\u00e9", .dim = 2}).value();
  for (const char* name : {"\x7f", "\xff"}) worker.table({.name = name, .dim = 1}).value();
  const std::vector<sw::Key> keys{1, 2, 3, 4, 5};
  std::vector<float> rows(2 * keys.size());
  for (int i = 0; i < 100; ++i) table.pull(keys, rows).wait().value();
  for (int i = 0; i < 30; ++i) table.update(keys, rows).wait().value();
  worker.barrier("counted").wait().value();
  if (worker.rank() == 1) return 0;
  std::cout << "counted\n" << std::flush;
  std::ignore = worker.barrier("\x1b[2J\"", {.count = 3}).wait();
  return 1;
}

/// The last worker never comes to the barrier, and most keys are those of the last of 4 shards.
int be_lopsided(const sw::Worker& worker) {
  const sw::Table table =
      worker.table({.name = "items", .dim = 32, .routing = sw::ByModulo{}}).value();
  std::vector<sw::Key> keys(1024);
  for (sw::Key i = 0; i < keys.size(); ++i) keys[i] = i % 4 == 0 ? i / 4 : (4 * i) + 3;
  std::vector<float> rows(32 * keys.size());
  const sw::Rpc barrier = worker.rank() + 1 == worker.size() ? sw::Rpc() : worker.barrier("step");
  std::cout << "running\n" << std::flush;
  while (true) table.pull(keys, rows).wait().value();
}

int count_sockets() {
  int sockets = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    sockets += entry.is_socket() && std::stoi(entry.path().filename()) > STDERR_FILENO ? 1 : 0;
  }
  std::cout << sockets << " sockets\n";
  return 0;
}

int exhaust_memory(const sw::Worker& worker) {
  const sw::Table table = worker.table({.name = "big", .dim = 1024}).value();
  std::vector<sw::Key> keys(64);
  std::vector<float> rows(keys.size() * 1024);
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = (pages * getpagesize()) + (rlim_t{100} << 20U);
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_AS, &limit);

  sw::Status status;
  sw::Key stored = 0;
  for (; status.ok(); stored += status.ok() ? keys.size() : 0) {
    std::iota(keys.begin(), keys.end(), stored);
    status = table.put(keys, rows).wait();
  }
  std::cout << status << '\n' << worker.slots(1U << 20U, 1024).status() << '\n';
  const bool intact = table.count().value() == stored;
  table.clear().wait().value();
  return intact && table.put(keys, rows).wait().ok() ? 0 : 1;
}

/// Adds rows until the server refuses, and then saves them to `folder`.
int fill_and_save(const sw::Worker& worker, const std::string& folder) {
  const sw::Table table = worker.table({.name = "endless", .dim = 1024}).value();
  std::vector<sw::Key> keys(256);
  const std::vector<float> rows(keys.size() * 1024, 1);
  sw::Status status;
  for (sw::Key first = 0; status.ok(); first += keys.size()) {
    std::iota(keys.begin(), keys.end(), first);
    status = table.put(keys, rows).wait();
  }
  worker.save(folder).wait().value();
  const std::uint64_t saved = sw::Checkpoint::open(folder).value().tables().front().count();
  std::cout << status << "\nsaved " << saved * 4 / 1024 << " MiB of rows\n";
  return saved == table.count().value() ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view mode = argc >= 2 ? argv[1] : "";
  // Static, so that the worker closes late, while the process exits.
  static sw::Worker worker = sw::join().value();
  if (mode == "train" && argc == 4) return train(worker, argv[2], std::stoi(argv[3]));
  if (mode == "outgrow" && argc == 3) return outgrow(worker, std::stoull(argv[2]));
  if (mode == "fill" && argc == 3) return fill_and_save(worker, argv[2]);
  if (mode == "rows") return move_rows(worker);
  if (mode.starts_with("collect")) return collect(worker, mode == "collect-forever");
  if (mode == "fail") return fail(worker);
  if (mode == "hang") return hang(worker);
  if (mode == "count") return count(worker);
  if (mode == "survive") return survive(worker);
  if (mode == "counted") return be_counted(worker);
  if (mode == "lopsided") return be_lopsided(worker);
  if (mode == "idle") return pause();
  if (mode == "sockets") return count_sockets();
  if (mode == "exhaust") return exhaust_memory(worker);
  return sum(worker);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
