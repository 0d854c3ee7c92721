// Compares float32 with bf16 on the wire. collectives.sh runs it as the workers of a job.
#include <shardwire/shardwire.hpp>

#include <fmt/core.h>

#include <numeric>

#include "../race.hpp"
#include "suite.hpp"

namespace shardwire::bench::wire {
namespace {

constexpr int pairs = 15;

void compare(const Worker& worker, std::string_view link, std::string_view name, std::size_t bytes,
             const std::function<Rpc(Wire)>& call) {
  const auto take_turn = [&](Wire wire) {
    Samples turn(bytes < (8U << 20U) ? 9 : 1);
    for (double& time : turn) time = time_us([&] { call(wire).wait().value(); });
    return quantile(turn, 0.5);
  };
  const std::vector<Samples> times = race(
      pairs, {[&] { return take_turn(Wire::float32); }, [&] { return take_turn(Wire::bf16); }});
  if (worker.rank() != 0) return;
  fmt::print("{:<8}{:<13}{:>10}{:>12.0f}{:>12.0f}{:>8.2f}\n", link, name, bytes,
             quantile(times[0], 0.5), quantile(times[1], 0.5), median_ratio(times[0], times[1]));
}

}  // namespace

void run(const std::string& link) {
  const Worker worker = join().value();
  for (const std::size_t bytes : {1U << 20U, 16U << 20U}) {
    std::vector<float> values(bytes / sizeof(float));
    compare(worker, link, "all_reduce", bytes,
            [&](Wire wire) { return worker.world().all_reduce(values, Op::sum, {.wire = wire}); });
  }
  if (worker.rank() != 0) return;

  constexpr std::size_t dim = 64;
  const Table table = worker.table({.name = "wire", .dim = dim}).value();
  std::vector<Key> keys(max_batch);
  std::iota(keys.begin(), keys.end(), 0);
  Slots rows = worker.slots(keys.size(), dim).value();
  const std::size_t bytes = rows.values().size_bytes();
  compare(worker, link, "pull", bytes,
          [&](Wire wire) { return table.pull(keys, rows, {.wire = wire}); });
  compare(worker, link, "update", bytes,
          [&](Wire wire) { return table.update(keys, rows, {.wire = wire}); });
}

}  // namespace shardwire::bench::wire
