#include "bench.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bare.hpp"
#include "report.hpp"

namespace shardwire::bench {
namespace {

constexpr std::array workloads{
    Workload{Operation::pull, 1},
    Workload{Operation::update, 1},
    Workload{Operation::pull, max_batch},
    Workload{Operation::update, max_batch},
    Workload{Operation::pull, max_batch, KeyChoice::zipf},
    Workload{Operation::update, max_batch, KeyChoice::zipf},
    Workload{Operation::pull, 1, KeyChoice::uniform, 16},
    Workload{Operation::pull, max_batch, KeyChoice::uniform, 4},
    Workload{Operation::update, max_batch, KeyChoice::uniform, 4},
};

/// One contender's turns at one workload. A step takes a batch and gives microseconds per call.
class Turns {
 public:
  using Step = std::function<double(std::span<const Key>)>;

  Turns(const Batches& batches, Step step) : batches_(batches), step_(std::move(step)) {}

  /// Returns the turn's median.
  double take(double seconds) {
    step_(next_batch());  // Wakes the server.
    std::vector<double> times;
    for (double spent_us = 0; spent_us < seconds * 1e6;) {
      spent_us += time_us([&] { times.push_back(step_(next_batch())); });
    }
    all_times_.insert(all_times_.end(), times.begin(), times.end());
    return quantile(times, 0.5);
  }

  Timing timing() const { return {quantile(all_times_, 0.5), quantile(all_times_, 0.99)}; }

 private:
  std::span<const Key> next_batch() { return batches_[steps_++ % batches_.size()]; }

  const Batches& batches_;
  Step step_;
  std::size_t steps_ = 0;
  std::vector<double> all_times_;
};

Turns::Step one_at_a_time(Contender& contender, Operation operation, std::span<float> values) {
  return [&contender, operation, values](std::span<const Key> keys) {
    return time_us([&] { contender.call(operation, keys, values); });
  };
}

void measure(Measurement& result, const Options& options, Ours& ours, Contender& bare,
             Contender* peer) {
  const Workload& workload = result.workload;
  const Batches batches = make_batches(workload, options.rows);
  const std::size_t floats = workload.batch * result.dim;
  std::vector<float> memory((workload.in_flight * floats) + 16, 1.0F);
  void* aligned = memory.data();  // To a cache line, as tensors are.
  std::size_t space = memory.size() * sizeof(float);
  auto* first = static_cast<float*>(std::align(64, sizeof(float), aligned, space));
  const std::span values(first, floats);

  // With several in flight, a step starts them on as many batches, waits, and divides its time.
  std::size_t next = 0;
  std::vector<Rpc> calls(workload.in_flight);
  const auto together = [&](std::span<const Key> /*keys*/) {
    return time_us([&] {
             for (std::size_t i = 0; i < calls.size(); ++i) {
               calls[i] = ours.start(workload.operation, batches[next++ % batches.size()],
                                     {first + (i * floats), floats});
             }
             wait_all(calls).value();
           }) /
           static_cast<double>(calls.size());
  };
  Turns our_turns(batches, workload.in_flight == 1 ? one_at_a_time(ours, workload.operation, values)
                                                   : Turns::Step(together));
  Turns bare_turns(batches, one_at_a_time(bare, workload.operation, values));
  std::optional<Turns> peer_turns;
  if (peer != nullptr && workload.operation == Operation::pull && workload.in_flight == 1) {
    peer_turns.emplace(batches, one_at_a_time(*peer, workload.operation, values));
  }

  std::vector<double> ratios;
  for (std::size_t pair = 0; pair < options.pairs; ++pair) {
    const double our_median = our_turns.take(options.turn_seconds);
    ratios.push_back(our_median / bare_turns.take(options.turn_seconds));
    if (peer_turns) peer_turns->take(options.turn_seconds);
  }
  result.ours = our_turns.timing();
  result.bare = bare_turns.timing();
  result.ratio = quantile(ratios, 0.5);
  if (peer_turns) result.peer = peer_turns->timing();
}

/// Makes sure that a contender does the work that it is timed for.
void verify(Contender& contender, TableShape shape, bool updates) {
  const std::vector<Key> keys = make_batches({Operation::pull, max_batch}, shape.rows).front();
  std::vector<float> gradients(keys.size() * shape.dim);
  if (updates) {
    std::iota(gradients.begin(), gradients.end(), 0.0F);
    contender.call(Operation::update, keys, gradients);
  }
  std::vector<float> rows(gradients.size());
  contender.call(Operation::pull, keys, rows);
  const auto is_right = [](float value, float gradient) {
    return std::abs(value - (1 - (learning_rate * gradient))) <= 1e-6F * (1 + gradient);
  };
  if (!std::ranges::equal(rows, gradients, is_right)) {
    throw std::runtime_error("a contender gave wrong rows");
  }
}

}  // namespace

void run(const Options& options) {
  Report report{options.rows, options.pairs, options.peer_name};
  for (const std::string& way_name : options.ways) {
    const Way way = way_name == "tcp" ? Way::tcp : Way::embedded;
    for (const std::size_t dim : options.dims) {
      fmt::print(stderr, "measuring {} with dim {}\n", way_name, dim);
      const TableShape shape{options.rows, dim};
      // Ours comes last, since the others fork and it starts threads.
      const auto peer = way == Way::tcp && options.make_peer ? options.make_peer(shape) : nullptr;
      const auto bare = way == Way::tcp ? make_bare_tcp(shape) : make_bare_in_process(shape);
      Ours ours(way, shape);
      verify(ours, shape, true);
      verify(*bare, shape, true);
      if (peer) verify(*peer, shape, false);

      report.growth.push_back({way, dim, ours.growth()});
      for (const Workload& workload : workloads) {
        if (way == Way::embedded && workload.in_flight > 1) continue;  // Nothing would overlap.
        measure(report.calls.emplace_back(Measurement{way, dim, workload}), options, ours, *bare,
                peer.get());
      }
    }
  }
  fmt::print("{}", options.json ? as_json(report) : as_table(report));
}

}  // namespace shardwire::bench
