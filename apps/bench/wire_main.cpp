// As a job's workers: calls take turns with float32 and with bf16 on the wire. Its argument names
// the link in what it prints. collectives.sh is the way to run it.
#include <shardwire/shardwire.hpp>

#include <fmt/core.h>

#include <numeric>

#include "workload.hpp"

namespace sw = shardwire;

namespace {

constexpr int pairs = 15;

void race(const sw::Worker& worker, std::string_view link, std::string_view name, std::size_t bytes,
          const std::function<sw::Rpc(sw::Wire)>& call) {
  std::array<std::vector<double>, 2> times;
  std::vector<double> gains;
  for (int pair = 0; pair < pairs; ++pair) {
    for (const sw::Wire wire : {sw::Wire::float32, sw::Wire::bf16}) {
      std::vector<double> turn(bytes < (8U << 20U) ? 9 : 1);
      for (double& time : turn) time = sw::bench::time_us([&] { call(wire).wait().value(); });
      times.at(static_cast<int>(wire)).push_back(sw::bench::quantile(turn, 0.5));
    }
    gains.push_back(times[0].back() / times[1].back());
  }
  if (worker.rank() != 0) return;
  fmt::print("{:<8}{:<13}{:>10}{:>12.0f}{:>12.0f}{:>8.2f}\n", link, name, bytes,
             sw::bench::quantile(times[0], 0.5), sw::bench::quantile(times[1], 0.5),
             sw::bench::quantile(gains, 0.5));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view link = argc == 2 ? argv[1] : "";
  const sw::Worker worker = sw::join().value();
  for (const std::size_t bytes : {1U << 20U, 16U << 20U}) {
    std::vector<float> values(bytes / sizeof(float));
    race(worker, link, "all_reduce", bytes, [&](sw::Wire wire) {
      return worker.world().all_reduce(values, sw::Op::sum, {.wire = wire});
    });
  }
  if (worker.rank() != 0) return 0;

  constexpr std::size_t dim = 64;
  const sw::Table table = worker.table({.name = "wire", .dim = dim}).value();
  std::vector<sw::Key> keys(sw::bench::max_batch);
  std::iota(keys.begin(), keys.end(), 0);
  sw::Slots rows = worker.slots(keys.size(), dim).value();
  const std::size_t bytes = rows.values().size_bytes();
  race(worker, link, "pull", bytes,
       [&](sw::Wire wire) { return table.pull(keys, rows, {.wire = wire}); });
  race(worker, link, "update", bytes,
       [&](sw::Wire wire) { return table.update(keys, rows, {.wire = wire}); });
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
