// Times float32 collectives of Shardwire, Open MPI and (over TCP) Gloo alternately, in the same
// processes. Prints a line for each call and size. collectives.sh runs it under mpirun.
#include <fmt/core.h>
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/math.h>
#include <gloo/reduce_scatter.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>
#include <sched.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "../mpi_job.hpp"
#include "../race.hpp"
#include "suite.hpp"

namespace shardwire::bench::collectives {
namespace {

constexpr int rounds = 15;
constexpr double turn_us = 20'000;

using Call = std::function<void()>;

/// Lifts mpirun's pinning to one core while in scope. Pinning suits MPI, but Gloo has two threads.
class ScopedUnpin {
 public:
  ScopedUnpin() {
    cpu_set_t all;
    std::memset(&all, 0xff, sizeof all);
    sched_getaffinity(0, sizeof pinned_, &pinned_);
    sched_setaffinity(0, sizeof all, &all);
  }
  ~ScopedUnpin() { sched_setaffinity(0, sizeof pinned_, &pinned_); }

 private:
  cpu_set_t pinned_{};
};

/// Returns a call's median time over one turn, on the slowest rank.
double take_turn(const Call& call) {
  // Let the previous contender's threads go to sleep.
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  MPI_Barrier(MPI_COMM_WORLD);
  call();
  double once = time_us(call);
  MPI_Allreduce(MPI_IN_PLACE, &once, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  std::vector<double> times(std::clamp(static_cast<int>(turn_us / once), 3, 5000));
  for (double& time : times) time = time_us(call);
  double median = quantile(times, 0.5);
  MPI_Allreduce(MPI_IN_PLACE, &median, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return median;
}

/// The whole array has `count` floats: the input of a reduction, or the output of a gather.
class Comparison {
 public:
  Comparison(Group world, std::shared_ptr<gloo::Context> gloo, std::size_t count)
      : world_(std::move(world)),
        gloo_(std::move(gloo)),
        whole_(count / world_.size() * world_.size()),
        block_(count / world_.size()) {}

  void run(const std::string& transport) {
    const auto whole = static_cast<int>(whole_.size());
    const auto block = static_cast<int>(block_.size());
    const auto size = static_cast<float>(world_.size());
    const std::size_t own_first = world_.block(whole_.size(), world_.group_rank()).first;
    compare(transport, "all_reduce", {whole_, whole_, whole_}, size,
            {[&] { world_.all_reduce(whole_).wait().value(); },
             [&] {
               MPI_Allreduce(MPI_IN_PLACE, whole_.data(), whole, MPI_FLOAT, MPI_SUM,
                             MPI_COMM_WORLD);
             },
             [&] {
               gloo::AllreduceOptions options(gloo_);
               options.setOutput(whole_.data(), whole_.size());
               options.setReduceFunction(
                   static_cast<void (*)(void*, const void*, const void*, std::size_t)>(
                       gloo::sum<float>));
               gloo::allreduce(options);
             }});

    // Gloo's reduce-scatter works only in place, through an object that is set up once.
    std::optional<gloo::ReduceScatterHalvingDoubling<float>> scatter;
    if (gloo_)
      scatter.emplace(gloo_, std::vector{whole_.data()}, whole, std::vector(world_.size(), block));
    compare(transport, "reduce_scatter", {block_, block_, std::span(whole_).first(block)}, size,
            {[&] { world_.reduce_scatter(whole_, block_).wait().value(); },
             [&] {
               MPI_Reduce_scatter_block(whole_.data(), block_.data(), block, MPI_FLOAT, MPI_SUM,
                                        MPI_COMM_WORLD);
             },
             [&] { scatter->run(); }});

    const auto others = std::span(whole_).subspan(own_first == 0 ? block : 0, block);
    compare(transport, "all_gather", {others, others, others}, 2,
            {[&] { world_.all_gather(block_, whole_).wait().value(); },
             [&] {
               MPI_Allgather(block_.data(), block, MPI_FLOAT, whole_.data(), block, MPI_FLOAT,
                             MPI_COMM_WORLD);
             },
             [&] {
               gloo::AllgatherOptions options(gloo_);
               options.setInput(block_.data(), block_.size());
               options.setOutput(whole_.data(), whole_.size());
               gloo::allgather(options);
             }});
  }

 private:
  /// Checks that each call fills its output with `expected`, and then times the calls. The inputs
  /// for the check are ones in `whole_` and twos in `block_`.
  void compare(const std::string& transport, const char* name,
               std::array<std::span<float>, 3> outputs, float expected,
               const std::array<Call, 3>& calls) {
    const std::size_t contenders = gloo_ ? 3 : 2;
    for (std::size_t i = 0; i < contenders; ++i) {
      std::ranges::fill(whole_, 1);
      std::ranges::fill(block_, outputs[i].data() == block_.data() ? 0 : 2);
      calls[i]();
      if (std::ranges::any_of(outputs[i], [&](float value) { return value != expected; })) {
        throw std::runtime_error(fmt::format("contender {} returned a wrong {} result", i, name));
      }
    }
    std::ranges::fill(whole_, 0);  // Repeated sums of zeros cannot overflow.

    std::vector<Turn> turns{[&] { return take_turn(calls[0]); },
                            [&] { return take_turn(calls[1]); }};
    if (gloo_) {
      turns.emplace_back([&] {
        const ScopedUnpin unpin;
        return take_turn(calls[2]);
      });
    }
    const std::vector<Samples> times = race(rounds, turns);
    Samples faster_peer(rounds);
    std::ranges::transform(times[1], times.back(), faster_peer.begin(), std::ranges::min);
    if (world_.group_rank() != 0) return;
    fmt::print("{:<5}{:<16}{:>10}{:>12.2f}{:>12.2f}{:>12}{:>8.2f}\n", transport, name,
               whole_.size() * sizeof(float), quantile(times[0], 0.5), quantile(times[1], 0.5),
               gloo_ ? fmt::format("{:.2f}", quantile(times[2], 0.5)) : "-",
               median_ratio(times[0], faster_peer));
    std::fflush(stdout);
  }

  Group world_;
  std::shared_ptr<gloo::Context> gloo_;
  std::vector<float> whole_;
  std::vector<float> block_;
};

std::shared_ptr<gloo::Context> start_gloo(const Worker& worker, const std::string& folder) {
  auto context = std::make_shared<gloo::rendezvous::Context>(worker.rank(), worker.size());
  gloo::rendezvous::FileStore store(folder);
  const ScopedUnpin unpin;
  auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
  context->connectFullMesh(store, device);
  return context;
}

}  // namespace

void run(const std::string& transport, const std::string& folder,
         const std::vector<std::size_t>& sizes_in_bytes) {
  setenv("SHARDWIRE_TRANSPORT", transport.c_str(), 1);
  MpiJob job;
  const auto gloo = transport == "tcp" ? start_gloo(job.worker(), folder) : nullptr;
  for (const std::size_t bytes : sizes_in_bytes) {
    Comparison(job.worker().world(), gloo, bytes / sizeof(float)).run(transport);
  }
  job.finish();
}

}  // namespace shardwire::bench::collectives
