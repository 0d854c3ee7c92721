// Compares tables in files with tables in memory, and checkpoints with plain reads and writes.
// The job is embedded, so this process's memory and faults are the shard's.
#include <shardwire/shardwire.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <random>
#include <thread>

#include "../child.hpp"
#include "../race.hpp"
#include "suite.hpp"

namespace shardwire::bench::storage {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::size_t batch = max_batch;
constexpr double mebibyte = 1U << 20U;

std::vector<Key> random_keys(std::size_t rows) {
  static std::mt19937_64 random(1);
  std::vector<Key> keys(batch);
  for (Key& key : keys) key = key_of(random() % rows);
  return keys;
}

/// The median time of `calls` calls, each on a new batch of random keys.
double median_us(std::size_t calls, std::size_t rows, const auto& call) {
  Samples times(calls);
  for (double& time : times) {
    const std::vector<Key> keys = random_keys(rows);
    time = time_us([&] { call(keys); });
  }
  return quantile(times, 0.5);
}

/// `rows` is a multiple of `batch`.
Table filled(const Worker& worker, const TableDefinition& definition, std::size_t rows) {
  const Table table = worker.table(definition).value();
  std::vector<float> values(batch * definition.dim);
  for_each_batch(rows, [&](std::span<const Key> keys) { table.pull(keys, values).wait().value(); });
  return table;
}

void evict_files(const fs::path& folder) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    const int file = open(entry.path().c_str(), O_RDONLY);
    require(file >= 0 && posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0, "evicting");
    close(file);
  }
}

/// A table's files have no names, so they are found by their mappings.
void evict_mappings(const fs::path& folder) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char* first = nullptr;
    char* end = nullptr;
    if (line.find(folder.native()) == std::string::npos ||
        std::sscanf(line.c_str(), "%p-%p", reinterpret_cast<void**>(&first),
                    reinterpret_cast<void**>(&end)) != 2)
      continue;
    require(
        msync(first, end - first, MS_SYNC) == 0 && madvise(first, end - first, MADV_PAGEOUT) == 0,
        "evicting");
  }
}

/// A virtual machine returns free pages to its host, and their next use costs ten times as much.
/// Touching them before each measurement keeps that cost from landing on one contender.
void warm_free_memory() {
  const MutableBytes pages = map_pages(std::size_t{4} << 30U);
  for (std::size_t at = 0; at < pages.size(); at += 4096) pages.data()[at] = {};
}

double private_bytes() { return static_cast<double>(resident_bytes(getpid())); }

/// Runs `action`, and returns the process's peak private memory during it.
double peak_during(const auto& action) {
  double peak = 0;
  std::jthread watcher([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(2ms))
      peak = std::max(peak, private_bytes());
  });
  action();
  watcher = {};
  return std::max(peak, private_bytes());
}

/// The longest time for which a thread that only reads the clock stands still during `action`.
double longest_stall_us(const auto& action) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double, std::micro> longest{};
  std::jthread spinner([&](const std::stop_token& stop) {
    for (Clock::time_point last = Clock::now(); !stop.stop_requested();) {
      const Clock::time_point before = std::exchange(last, Clock::now());
      longest = std::max<decltype(longest)>(longest, last - before);
    }
  });
  action();
  spinner = {};
  return longest.count();
}

long major_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt;
}

void race_tables(const Worker& worker, const fs::path& data, std::size_t dim, std::size_t rows) {
  const std::array tables{
      filled(worker, {.name = "memory", .dim = dim, .init = Uniform{}}, rows),
      filled(worker, {.name = "files", .dim = dim, .init = Uniform{}, .storage = Storage::files},
             rows)};
  std::vector<float> values(batch * dim);
  const auto turn = [&](const Table& table, bool updates, std::size_t calls) {
    return median_us(calls, rows, [&](std::span<const Key> keys) {
      (updates ? table.update(keys, values) : table.pull(keys, values)).wait().value();
    });
  };
  for (const bool updates : {false, true}) {
    const std::vector<Samples> warm = race(15, {[&] { return turn(tables[0], updates, 100); },
                                                [&] { return turn(tables[1], updates, 100); }});
    fmt::print("{:<6} 4096 x {:<3}  memory {:.0f} us, warm files {:.0f} us ({:.2f} times)\n",
               updates ? "update" : "pull", dim, quantile(warm[0], 0.5), quantile(warm[1], 0.5),
               median_ratio(warm[1], warm[0]));
  }
  for (const bool updates : {false, true}) {
    evict_mappings(data);
    const long faults = major_faults();
    const double cold = turn(tables[1], updates, 3);
    fmt::print("{:<6} 4096 x {:<3}  cold files {:.0f} us, with {} major faults in 3 calls\n",
               updates ? "update" : "pull", dim, cold, major_faults() - faults);
  }
  for (const Table& table : tables) table.drop().value();
}

/// Reads or writes a plain file in blocks of 1 MiB, and syncs it after writing.
void plain_file_io(const fs::path& path, std::size_t bytes, bool writes) {
  static std::vector<std::uint64_t> block = [] {
    std::vector<std::uint64_t> noise((1U << 20U) / sizeof(std::uint64_t));
    std::ranges::generate(noise, std::mt19937_64(1));
    return noise;
  }();
  const int file = open(path.c_str(), writes ? O_WRONLY | O_CREAT : O_RDONLY, 0600);
  while (bytes > 0) {
    const std::size_t size = std::min(bytes, std::span(block).size_bytes());
    const ssize_t moved = writes ? write(file, block.data(), size) : read(file, block.data(), size);
    require(moved > 0, "plain file");
    bytes -= moved;
  }
  require(!writes || fsync(file) == 0, "fsync");
  close(file);
}

std::uint64_t newest_bytes(const fs::path& folder) {
  const Checkpoint checkpoint = Checkpoint::open(folder).value();
  std::uint64_t bytes = 0;
  for (const Checkpoint::File& file : checkpoint.files())
    bytes += file.generation == checkpoint.generation() ? file.size : 0;
  return bytes;
}

/// The times of a save or a load in each round, and of plain file I/O of the same size.
struct IoComparison {
  void add(const auto& plain_io, const auto& action) {
    warm_free_memory();
    const double plain_us = time_us(plain_io);
    warm_free_memory();
    double time = 0;
    peak = std::max(peak, peak_during([&] { time = time_us(action); }));
    ours.push_back(time);
    plain.push_back(plain_us);
  }

  void print(const char* name, double bytes, double held) const {
    fmt::print("  {:<22}{:.0f} MB/s, plain {:.0f} MB/s ({:.0f}%), private memory {:+.1f}%\n", name,
               bytes / quantile(ours, 0.5), bytes / quantile(plain, 0.5),
               100 * median_ratio(plain, ours), 100 * (peak - held) / held);
  }

  Samples ours, plain;
  double peak = 0;
};

void race_checkpoints(const Worker& worker, const fs::path& folder, std::size_t dim,
                      std::size_t rows, int rounds) {
  const Table table = filled(worker, {.name = "saved", .dim = dim, .init = Uniform{}}, rows);
  const double held = private_bytes();
  worker.save(folder).wait().value();
  const std::uint64_t bytes = newest_bytes(folder);
  IoComparison save;
  IoComparison load;
  IoComparison reload;
  for (int round = 0; round < rounds; ++round) {
    fs::remove_all(folder);
    fs::create_directory(folder);
    sync();
    save.add([&] { plain_file_io(folder / "plain", bytes, true); },
             [&] { worker.save(folder).wait().value(); });
    table.clear().wait().value();
    for (IoComparison* loads : {&load, &reload}) {
      evict_files(folder);
      loads->add([&] { plain_file_io(folder / "plain", bytes, false); },
                 [&] { worker.load(folder).value(); });
    }
  }
  fmt::print("{} rows of {}, {:.0f} MiB\n", rows, dim, static_cast<double>(bytes) / mebibyte);
  save.print("save", static_cast<double>(bytes), held);
  load.print("load, no rows before", static_cast<double>(bytes), held);
  reload.print("load, over the rows", static_cast<double>(bytes), held);

  std::vector<float> values(batch * dim, 1);
  Samples pauses;
  for (const Rpc saving = worker.save(folder); !saving.ready();) {
    const Key key = key_of(pauses.size() % rows);
    pauses.push_back(
        time_us([&] { table.pull({&key, 1}, std::span(values).first(dim)).wait().value(); }));
  }
  fmt::print(
      "  pulls of 1 row during a save: median {:.0f} us, longest {:.0f} us; bare {:.0f} us\n",
      quantile(pauses, 0.5), std::ranges::max(pauses),
      longest_stall_us([&] { plain_file_io(folder / "plain too", bytes, true); }));
  // Like the full saves above, these remove no older generation.
  Samples incremental(rounds);
  for (double& time : incremental) {
    for (std::size_t changed = 0; changed < rows / 100; changed += batch) {
      const std::vector<Key> keys = random_keys(rows);
      const std::size_t count = std::min(batch, (rows / 100) - changed);
      table.add(std::span(keys).first(count), std::span(values).first(count * dim)).wait().value();
    }
    time =
        time_us([&] { worker.save(folder, {.incremental = true, .keep = 1000}).wait().value(); });
  }
  fmt::print("  incremental after 1% changed: {:.2f}% of the bytes, {:.1f}% of the time\n",
             100.0 * static_cast<double>(newest_bytes(folder)) / static_cast<double>(bytes),
             100 * quantile(incremental, 0.5) / quantile(save.ours, 0.5));
  table.drop().value();
  fs::remove_all(folder);
}

void time_serving(const Worker& worker, const fs::path& folder, std::size_t mebibytes) {
  constexpr std::size_t dim = 64;
  const std::size_t rows = (mebibytes << 20U) / (dim * sizeof(float));
  const Table table = filled(worker, {.name = "served", .dim = dim, .init = Uniform{}}, rows);
  worker.save(folder).wait().value();
  table.drop().value();
  std::array<Samples, 2> opens;
  for (int round = 0; round < 15; ++round) {
    evict_files(folder);
    for (Samples& times : opens)
      times.push_back(time_us([&] { Checkpoint::open(folder).value(); }));
  }
  const Checkpoint checkpoint = Checkpoint::open(folder).value();
  checkpoint.verify().value();
  std::vector<float> values(batch * dim);
  const double pull_us = median_us(100, rows, [&](std::span<const Key> keys) {
    checkpoint.tables().front().pull(keys, values).value();
  });
  fmt::print(
      "serving {} MiB: opens in {:.0f} us cold and {:.0f} us warm; a warm pull of 4096 x {} takes "
      "{:.0f} us\n",
      mebibytes, quantile(opens[0], 0.5), quantile(opens[1], 0.5), dim, pull_us);
  fs::remove_all(folder);
}

}  // namespace

void run(const Options& options) {
  const auto& [parent, only, rounds, shards] = options;
  const fs::path folder = fs::canonical(parent) / fmt::format("shardwire-bench-{}", getpid());
  const Worker worker =
      join({.scheduler = "", .shards = shards, .data_dir = folder / "data"}).value();
  for (const std::size_t dim : {16, 64}) {
    if (only.empty() || only == "tables") race_tables(worker, folder / "data", dim, 1U << 21U);
    if (only.empty() || only == "checkpoints")
      race_checkpoints(worker, folder / "ckpt", dim, (1U << 28U) / dim, rounds);
  }
  for (const std::size_t mebibytes : {400, 4096}) {
    if (only.empty() || only == "serving") time_serving(worker, folder / "ckpt", mebibytes);
  }
  fs::remove_all(folder);
}

}  // namespace shardwire::bench::storage
