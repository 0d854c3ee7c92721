#include "table_calls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "bare.hpp"
#include "crowd.hpp"
#include "race.hpp"
#include "report.hpp"

namespace shardwire::bench {
namespace {

constexpr std::array workloads{
    Workload{Operation::pull, 1},
    Workload{Operation::update, 1},
    Workload{Operation::pull, max_batch},
    Workload{Operation::update, max_batch},
    Workload{.operation = Operation::pull, .batch = max_batch, .plain_span = true},
    Workload{.operation = Operation::update, .batch = max_batch, .plain_span = true},
    Workload{Operation::pull, max_batch, KeyChoice::zipf},
    Workload{Operation::update, max_batch, KeyChoice::zipf},
    Workload{Operation::pull, 1, KeyChoice::uniform, 16},
    Workload{Operation::pull, max_batch, KeyChoice::uniform, 4},
    Workload{Operation::update, max_batch, KeyChoice::uniform, 4},
};

/// Times one contender on one workload. A `Step` runs a batch and returns microseconds per call.
class Turns {
 public:
  using Step = std::function<double(std::span<const Key>)>;

  Turns(const Batches& batches, Step step) : batches_(batches), step_(std::move(step)) {}

  /// Runs untimed steps, so that pools grow and memory is mapped and registered.
  void warm_up() {
    for (int i = 0; i < 3; ++i) step_(next_batch());
    steps_ = 0;
  }

  /// Runs steps for `seconds`, and returns their median time.
  double take(double seconds) {
    step_(next_batch());  // Wakes the server.
    std::vector<double> times;
    for (double spent_us = 0; spent_us < seconds * 1e6;) {
      spent_us += time_us([&] { times.push_back(step_(next_batch())); });
    }
    all_times_.insert(all_times_.end(), times.begin(), times.end());
    const Timing turn = timing_of(times);
    if (turn.median_us < quickest_.median_us) quickest_ = turn;
    return turn.median_us;
  }

  std::size_t steps() const { return steps_; }
  Timing timing() const { return timing_of(all_times_); }
  Timing quickest_turn() const { return quickest_; }

 private:
  static Timing timing_of(const std::vector<double>& times) {
    return {quantile(times, 0.5), quantile(times, 0.99)};
  }

  std::span<const Key> next_batch() { return batches_[steps_++ % batches_.size()]; }

  const Batches& batches_;
  Step step_;
  std::size_t steps_ = 0;
  std::vector<double> all_times_;
  Timing quickest_{.median_us = std::numeric_limits<double>::infinity()};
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
  void* aligned = memory.data();  // Aligned to a cache line, as tensors are.
  std::size_t space = memory.size() * sizeof(float);
  auto* first = static_cast<float*>(std::align(64, sizeof(float), aligned, space));
  const auto values_of = [&](Contender& contender, std::size_t call = 0) {
    const std::span<float> own = contender.own_values(call);
    const bool is_plain = own.empty() || (workload.plain_span && &contender == &ours);
    return is_plain ? std::span(first + (call * floats), floats) : own.first(floats);
  };

  // Starts `in_flight` calls on different batches, waits for all, and returns the time per call.
  std::size_t next = 0;
  std::vector<Rpc> calls(workload.in_flight);
  const auto together = [&](std::span<const Key> /*keys*/) {
    return time_us([&] {
             for (std::size_t i = 0; i < calls.size(); ++i) {
               calls[i] = ours.start(workload.operation, batches[next++ % batches.size()],
                                     values_of(ours, i));
             }
             wait_all(calls).value();
           }) /
           static_cast<double>(calls.size());
  };
  Turns our_turns(batches, workload.in_flight == 1
                               ? one_at_a_time(ours, workload.operation, values_of(ours))
                               : Turns::Step(together));
  Turns bare_turns(batches, one_at_a_time(bare, workload.operation, values_of(bare)));
  std::optional<Turns> peer_turns;
  if (peer != nullptr && workload.operation == Operation::pull && workload.in_flight == 1) {
    peer_turns.emplace(batches, one_at_a_time(*peer, workload.operation, values_of(*peer)));
  }

  our_turns.warm_up();
  const BrokerCounters before = ours.counters();
  const auto turn_of = [&](Turns& turns) -> Turn {
    return [&] { return turns.take(options.turn_seconds); };
  };
  std::vector contenders{turn_of(our_turns), turn_of(bare_turns)};
  if (peer_turns) contenders.push_back(turn_of(*peer_turns));
  const std::vector<Samples> medians = race(options.pairs, contenders);
  result.ours = our_turns.timing();
  if (workload.batch == 1) {
    // Use the baseline's best turn: it sleeps between calls, and slow wake-ups would favour us.
    result.baseline = bare_turns.quickest_turn();
    result.ratio = result.ours.median_us / result.baseline.median_us;
  } else {
    result.baseline = bare_turns.timing();
    result.ratio = median_ratio(medians[0], medians[1]);
  }
  if (peer_turns) result.peer = peer_turns->timing();
  if (ours.own_values(0).empty()) return;
  const BrokerCounters after = ours.counters();
  const auto per_call = [&](std::uint64_t BrokerCounters::* counter) {
    return static_cast<double>(after.*counter - before.*counter) /
           static_cast<double>(our_turns.steps() * workload.in_flight);
  };
  result.broker_cost = {per_call(&BrokerCounters::copied_bytes),
                        per_call(&BrokerCounters::work_requests),
                        per_call(&BrokerCounters::registrations)};
}

/// Makes sure that a contender does the work that it is timed for.
void verify(Contender& contender, TableShape shape, bool updates) {
  const std::vector<Key> keys = make_batches({Operation::pull, max_batch}, shape.rows).front();
  std::vector<float> gradients(keys.size() * shape.dim);
  std::vector<float> plain(gradients.size());
  const std::span<float> rows = contender.own_values(0).empty() ? plain : contender.own_values(0);
  if (updates) {
    std::iota(gradients.begin(), gradients.end(), 0.0F);
    std::ranges::copy(gradients, rows.begin());
    contender.call(Operation::update, keys, rows);
  }
  contender.call(Operation::pull, keys, rows);
  const auto is_right = [](float value, float gradient) {
    return std::abs(value - (1 - (learning_rate * gradient))) <= 1e-6F * (1 + gradient);
  };
  if (!std::ranges::equal(rows, gradients, is_right)) {
    throw std::runtime_error("a contender returned wrong rows in the check before timing");
  }
}

void measure_way(const std::string& way, TableShape shape, std::unique_ptr<Child> job,
                 const Options& options, Report& report) {
  // Create `ours` last: it starts threads, and the other contenders must fork before that.
  const auto peer = way == "tcp" && options.make_peer ? options.make_peer(shape) : nullptr;
  const auto bare_shm = way == "shm" ? make_bare_shm(shape) : nullptr;
  const auto bare = way == "embedded" ? make_bare_in_process(shape) : make_bare_tcp(shape);
  Ours ours(way, shape, std::move(job), options.scheduler);
  verify(ours, shape, true);
  verify(*bare, shape, true);
  if (bare_shm) verify(*bare_shm, shape, true);
  if (peer) verify(*peer, shape, false);

  report.growth.push_back({way, shape.dim, ours.growth()});
  for (const Workload& workload : workloads) {
    if (way == "embedded" && workload.in_flight > 1) continue;  // Nothing would overlap.
    if (workload.plain_span && ours.own_values(0).empty()) continue;
    // A bare single-row call over shared memory is just two cache misses, so use TCP's for that.
    const bool use_bare_shm = bare_shm && workload.batch > 1;
    const char* name = way == "embedded" ? "bare" : "bare tcp";
    report.calls.push_back({way, shape.dim, workload, use_bare_shm ? "bare shm" : name});
    measure(report.calls.back(), options, ours, use_bare_shm ? *bare_shm : *bare, peer.get());
  }
}

}  // namespace

void run(const Options& options) {
  Report report{options.rows, options.pairs, options.peer_name};
  std::vector<std::tuple<std::string, std::size_t, std::unique_ptr<Child>>> runs;
  for (const std::string& way : options.ways) {
    const bool needs_job =
        way != "embedded" && way != "crowd" && way != "shards" && options.scheduler.empty();
    for (const std::size_t dim : options.dims) {
      runs.emplace_back(way, dim, needs_job ? start_job(way) : nullptr);
    }
  }
  for (auto& [way, dim, job] : runs) {
    fmt::print(stderr, "measuring {} with dim {}\n", way, dim);
    if (way == "crowd" || way == "shards") {
      std::ranges::move(
          (way == "crowd" ? measure_crowd : measure_shards)(options, {options.rows, dim}),
          std::back_inserter(report.calls));
    } else {
      measure_way(way, {options.rows, dim}, std::move(job), options, report);
    }
  }
  fmt::print("{}", options.json ? as_json(report) : as_table(report));
}

}  // namespace shardwire::bench
