#include "crowd.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <sstream>
#include <thread>

#include "race.hpp"

namespace shardwire::bench {
namespace {

constexpr std::array crowd_workloads{
    Workload{Operation::pull, 1},
    Workload{Operation::pull, max_batch},
    Workload{Operation::update, max_batch},
};

/// Times each workload whose index the parent sends. Replies with total time, call count and p99.
void work(const Worker& worker, TableShape shape, double seconds, const MessageSocket& parent) {
  const Table table = worker.table(bench_table(shape)).value();
  Slots slots = worker.slots(max_batch, shape.dim).value();
  std::vector<Batches> batches;
  batches.reserve(crowd_workloads.size());
  for (const Workload& workload : crowd_workloads)
    batches.push_back(make_batches(workload, shape.rows));
  if (worker.rank() == 0)
    for_each_batch(shape.rows, [&](const auto& keys) { table.pull(keys, slots).wait().value(); });
  for (std::size_t next = worker.rank() * 100;;) {
    const std::size_t index = std::stoul(parent.receive_text());
    const bool pulls = crowd_workloads.at(index).operation == Operation::pull;
    worker.barrier("turn").wait().value();
    std::vector<double> times;
    double spent_us = 0;
    while (spent_us < seconds * 1e6) {
      const std::vector<Key>& batch = batches[index][next++ % batches[index].size()];
      spent_us += times.emplace_back(time_us(
          [&] { (pulls ? table.pull(batch, slots) : table.update(batch, slots)).wait().value(); }));
    }
    parent.send_text(fmt::format("{} {} {}", spent_us, times.size(), quantile(times, 0.99)));
  }
}

struct CrowdShape {
  const char* transport;
  int servers;
  int shards;
  int workers;
};

class Crowd {
 public:
  Crowd(const CrowdShape& job, TableShape shape, double seconds) {
    Settings settings{.listen = "127.0.0.1:0", .transport = job.transport, .shards = job.shards};
    const auto serve = [](const Node& node, const MessageSocket& parent) {
      parent.send_text(node.address());
      std::ignore = node.wait();  // Returns an error when the scheduler is killed.
    };
    const auto schedule = [&](const MessageSocket& parent) {
      settings.servers = job.servers;
      settings.workers = job.workers;
      serve(start_scheduler(settings).value(), parent);
    };
    settings.scheduler = others_.emplace_back(schedule).first_message();
    for (settings.rank = 0; settings.rank < job.servers; ++*settings.rank) {
      others_.emplace_back(
          [&](const MessageSocket& parent) { serve(start_server(settings).value(), parent); });
    }
    for (settings.rank = 0; settings.rank < job.workers; ++*settings.rank) {
      workers_.emplace_back([&](const MessageSocket& parent) {
        parent.send_text("joining");
        work(join(settings).value(), shape, seconds, parent);
      });
    }
  }

  Timing take_turn(std::size_t workload) const {
    for (const Child& worker : workers_) worker.send_text(std::to_string(workload));
    double all_us = 0;
    double all_calls = 0;
    double worst_p99 = 0;
    for (const Child& worker : workers_) {
      double us = 0;
      double calls = 0;
      double p99 = 0;
      std::istringstream(worker.receive_text()) >> us >> calls >> p99;
      all_us += us;
      all_calls += calls;
      worst_p99 = std::max(worst_p99, p99);
    }
    return {all_us / all_calls, worst_p99};
  }

 private:
  std::deque<Child> workers_;  // Killed last, so that no scheduler logs their deaths.
  std::deque<Child> others_;
};

std::vector<Measurement> race_crowds(const Options& options, TableShape shape,
                                     const std::array<CrowdShape, 2>& jobs, const char* way,
                                     const char* baseline_name) {
  const double seconds = 4 * options.turn_seconds;  // Spans many OS time slices.
  const Crowd ours(jobs[0], shape, seconds);
  const Crowd baseline(jobs[1], shape, seconds);
  std::vector<Measurement> results;
  for (std::size_t index = 0; index < crowd_workloads.size(); ++index) {
    ours.take_turn(index);
    baseline.take_turn(index);
    std::array<Samples, 2> tails;
    const auto turn_of = [&](const Crowd& crowd, Samples& p99s) -> Turn {
      return [&] {
        const Timing turn = crowd.take_turn(index);
        p99s.push_back(turn.p99_us);
        return turn.median_us;
      };
    };
    const std::vector<Samples> means =
        race(options.pairs, {turn_of(ours, tails[0]), turn_of(baseline, tails[1])});
    const auto middle_of = [&](std::size_t side) {
      return Timing{quantile(means[side], 0.5), quantile(tails.at(side), 0.5)};
    };
    results.push_back({way, shape.dim, crowd_workloads[index], baseline_name, middle_of(0),
                       middle_of(1), median_ratio(means[0], means[1])});
    results.back().shards = jobs[0].shards;
  }
  return results;
}

int cores() { return static_cast<int>(std::thread::hardware_concurrency()); }

}  // namespace

std::vector<Measurement> measure_crowd(const Options& options, TableShape shape) {
  const int workers = std::clamp(2 * cores(), 4, 256);
  return race_crowds(options, shape, {{{"auto", 2, 1, workers}, {"tcp", 2, 1, workers}}}, "crowd",
                     "our tcp");
}

std::vector<Measurement> measure_shards(const Options& options, TableShape shape) {
  std::vector<Measurement> results;
  for (int n = 2; n <= std::clamp(cores() / 2, 2, 256); n *= 2) {
    std::ranges::move(
        race_crowds(options, shape, {{{"auto", 1, n, n}, {"auto", 1, 1, n}}}, "shards", "1 shard"),
        std::back_inserter(results));
  }
  return results;
}

}  // namespace shardwire::bench
