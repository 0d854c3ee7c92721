// A node of the soak: `scheduler`, `server`, or `worker SECONDS FOLDER`. SIGUSR1 cuts its links.
#include <shardwire/shardwire.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <numeric>
#include <random>
#include <thread>

#include "tests/connections.hpp"

namespace sw = shardwire;

namespace {

constexpr std::size_t row_count = 100'000;
constexpr std::size_t dim = 16;
constexpr std::size_t most_keys = 4096;

void require(bool holds, const char* claim) {
  if (!holds) throw std::runtime_error(fmt::format("it is not true that {}", claim));
}

void cut_links_on_signal() {
  static sigset_t signals;
  sigaddset(&signals, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([] {
    for (int signal = 0; sigwait(&signals, &signal) == 0;) sw::cut_connections();
  }).detach();
}

/// Each worker counts in its own column of the rows, so it always knows what that must hold.
class Trainer {
 public:
  explicit Trainer(const sw::Worker& worker)
      : worker_(worker),
        counts_(worker.table({.name = "counts", .dim = dim, .optimizer = sw::Sgd{1}}).value()),
        steps_(worker
                   .table({.name = "steps",
                           .dim = 1,
                           .optimizer = sw::Sgd{1},
                           .consistency = sw::Consistency::synchronous})
                   .value()),
        slots_(worker.slots(most_keys, dim).value()),
        random_(worker.rank()) {
    for (std::size_t i = 0; i < most_keys; ++i) ones_[(i * dim) + worker.rank()] = 1;
  }

  void write_and_read() {
    std::vector<sw::Key> keys((random_() % (most_keys >> (random_() % 12))) + 1);
    for (sw::Key& key : keys) key = random_() % row_count;
    const auto ones = std::span(ones_).first(keys.size() * dim);
    const std::array<std::uint64_t, 1> one_bag{};
    (void)counts_.add(keys, ones);  // And the two updates each take as much away.
    const std::array writes{counts_.update(keys, ones),
                            counts_.update_bags({keys, one_bag}, ones.first(dim))};
    for (const sw::Key key : keys) expected_[(key * dim) + worker_.rank()] -= 1;
    counts_.pull(keys, slots_).wait().value();
    sw::wait_all(writes).value();
    for (std::size_t i = 0; i < keys.size(); ++i) {
      require(slots_[i][worker_.rank()] == expected_[(keys[i] * dim) + worker_.rank()],
              "a read sees each own write once");
    }
  }

  void step(int round) const {
    const std::array<sw::Key, 4> keys{1, 2, 3, 4};
    std::array<float, 4> rows{1, 1, 1, 1};
    (void)steps_.update(keys, rows);
    (void)worker_.step();
    steps_.pull(keys, rows).wait().value();
    require(std::ranges::count(rows, -(round + 1) * worker_.size()) == 4, "each step counts once");
  }

  void reduce(int round) const {
    std::vector<int> values(std::size_t{1} << (round % 20), round);
    worker_.world().all_reduce(values).wait().value();
    require(std::ranges::count(values, round * worker_.size()) == std::ssize(values),
            "an all-reduce is exact");
  }

  /// Gives the sum of all rows.
  double check_totals(const std::string& folder) {
    worker_.barrier("written").wait().value();
    worker_.world().all_reduce(expected_).wait().value();
    if (worker_.rank() == 0) worker_.save(folder, {.incremental = true}).wait().value();
    worker_.barrier("saved").wait().value();
    std::vector<sw::Key> keys(row_count);
    std::iota(keys.begin(), keys.end(), 0);
    std::vector<float> rows(expected_.size());
    counts_.pull(keys, rows).wait().value();
    require(rows == expected_, "the table's totals are exact");
    sw::Checkpoint::open(folder).value().table("counts").value().pull(keys, rows).value();
    require(rows == expected_, "the checkpoint's totals are exact");
    return std::accumulate(rows.begin(), rows.end(), 0.0);
  }

 private:
  const sw::Worker& worker_;
  sw::Table counts_;
  sw::Table steps_;
  sw::Slots slots_;
  std::mt19937_64 random_;
  std::vector<float> ones_ = std::vector<float>(most_keys * dim);
  std::vector<float> expected_ = std::vector<float>(row_count * dim);
};

void work(std::chrono::seconds time, const std::string& folder) {
  sw::Worker worker = sw::join().value();
  Trainer trainer(worker);
  fmt::print("running\n");
  std::fflush(stdout);
  const auto end = std::chrono::steady_clock::now() + time;
  sw::Rpc save;
  int round = 0;
  for (std::array is_over{0}; is_over[0] == 0; ++round) {
    for (int i = 0; i < 4; ++i) trainer.write_and_read();
    trainer.step(round);
    trainer.reduce(round);
    if (round % 100 == 0 && (round / 100) % worker.size() == worker.rank()) {
      save.wait().value();
      save = worker.save(folder, {.incremental = round % 700 != 0});
    }
    if (round % 100 == 50) worker.barrier("round").wait().value();
    is_over[0] = std::chrono::steady_clock::now() > end ? 1 : 0;
    worker.world().all_reduce(is_over, sw::Op::max).wait().value();
  }
  save.wait().value();
  const double total = trainer.check_totals(folder);
  const sw::Statistics statistics = worker.statistics();
  std::uint64_t calls = 0;
  for (const sw::CallStatistics& kind : statistics.calls) calls += kind.count;
  fmt::print("exact: {} rounds, {} calls, {} resent, a total of {}\n", round, calls,
             statistics.retries, total);
  worker.close().value();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  cut_links_on_signal();
  if (words.at(0) == "worker") {
    work(std::chrono::seconds(std::stoi(words.at(1))), words.at(2));
    return 0;
  }
  const sw::Node node = words.at(0) == "server"
                            ? sw::start_server({.shards = 2}).value()
                            : sw::start_scheduler({.servers = 2, .workers = 4}).value();
  fmt::print("listening on {}\n", node.address());
  std::fflush(stdout);
  node.wait().value();
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
