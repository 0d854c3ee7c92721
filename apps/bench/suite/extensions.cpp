// Compares a user-defined echo service with a bare socket, and table calls with monitoring on and
// off. The contenders alternate within one run.
#include <fmt/core.h>
#include <google/protobuf/wrappers.pb.h>
#include <httplib.h>

#include <algorithm>
#include <thread>

#include "../bare.hpp"
#include "../ours.hpp"
#include "../race.hpp"
#include "suite.hpp"

namespace shardwire::bench::extensions {
namespace {

using Number = google::protobuf::UInt64Value;

constexpr TableShape shape{std::size_t{1} << 21U, 16};
constexpr int pairs = 41;
constexpr double turn_us = 40'000;

struct Echo : Service<Number, Number> {
  void on(const Number& request, const ServerCall<Number>& call) override {
    call.answer(request, call.payload());
  }
};

using Step = std::function<void(std::span<const Key>)>;

/// Which of the baseline's turns each of our turns is compared with.
enum class CompareWith : std::uint8_t { next_turn, quickest_turn };

void compare(const std::string& name, const Batches& batches, const Step& ours,
             const Step& baseline, CompareWith compare_with = CompareWith::next_turn) {
  std::size_t next = 0;
  const auto take_turn = [&](const Step& step) {
    std::vector<double> times;
    for (double spent = 0; spent < turn_us; spent += times.back())
      times.push_back(time_us([&] { step(batches[next++ % batches.size()]); }));
    return quantile(times, 0.5);
  };
  std::vector<Samples> times =
      race(pairs, {[&] { return take_turn(ours); }, [&] { return take_turn(baseline); }});
  if (compare_with == CompareWith::quickest_turn)
    std::ranges::fill(times[1], std::ranges::min(times[1]));
  fmt::print("{:<44}{:>10.2f}{:>10.2f}{:>8.3f}\n", name, quantile(times[0], 0.5),
             quantile(times[1], 0.5), median_ratio(times[0], times[1]));
}

void race_echo(const std::string& way, const Worker& worker, Contender& bare) {
  const auto echo = worker.service<Number, Number>("echo");
  const Bytes row = allocate_bytes(shape.dim * sizeof(float));
  std::array<float, shape.dim> values{};
  compare(
      way + " echo of a row / bare tcp", make_batches({Operation::pull, 1}, shape.rows),
      [&](std::span<const Key> keys) {
        Number request;
        request.set_value(keys[0]);
        const auto rpc = echo.call(NodeId{Role::server}, request, row);
        rpc.wait().value();
        if (rpc.answers().front().reply.value() != keys[0])
          throw std::runtime_error("the echo service returned a wrong value");
      },
      [&](std::span<const Key> keys) { bare.call(Operation::pull, keys, values); },
      CompareWith::quickest_turn);
}

struct Caller {
  Caller(const Settings& settings, const Extensions& extensions)
      : worker(join(settings, extensions).value()) {}

  Step step(Operation operation) {
    return [this, operation](std::span<const Key> keys) {
      (operation == Operation::pull ? table.pull(keys, slots) : table.update(keys, slots))
          .wait()
          .value();
    };
  }

  Worker worker;
  Table table = worker.table(bench_table(shape)).value();
  Slots slots = worker.slots(max_batch, shape.dim).value();
};

void race_monitoring(const std::string& way, Caller& plain, Caller& hooked,
                     const std::string& metrics) {
  std::atomic<bool> wants_scrape = false;
  const std::jthread scraper([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(30))) {
      if (wants_scrape.exchange(false) && !httplib::Client("http://" + metrics).Get("/metrics"))
        std::abort();
    }
  });
  for (const auto& [name, operation, batch] : {std::tuple("pull", Operation::pull, std::size_t{1}),
                                               {"pull", Operation::pull, max_batch},
                                               {"update", Operation::update, max_batch}}) {
    const Batches batches = make_batches({operation, batch}, shape.rows);
    const Step step = plain.step(operation);
    const Step scraped = [&](std::span<const Key> keys) {
      wants_scrape.store(true, std::memory_order_relaxed);
      step(keys);
    };
    const Step unscraped = [&](std::span<const Key> keys) {
      wants_scrape.store(false, std::memory_order_relaxed);
      step(keys);
    };
    compare(fmt::format("{} {} {}, scraped / not", way, name, batch), batches, scraped, unscraped);
    compare(fmt::format("{} {} {}, with a hook / without", way, name, batch), batches,
            hooked.step(operation), step);
  }
}

void measure(const std::string& way, const Child& cluster, Contender& bare) {
  const Settings settings{.scheduler = cluster.first_message(), .transport = way};
  std::uint64_t bytes = 0;
  Caller plain(settings, {});
  Caller hooked(settings,
                Extensions().add_hook<CallFinished>(
                    Role::worker, [&](const CallFinished& call) { bytes += call.bytes; }));
  for_each_batch(shape.rows, plain.step(Operation::pull));
  race_echo(way, plain.worker, bare);
  cluster.send_text("where?");
  race_monitoring(way, plain, hooked, cluster.receive_text());
}

}  // namespace

void run() {
  const auto bare = make_bare_tcp(shape);
  const Child cluster([](const MessageSocket& parent) {
    const Node scheduler =
        start_scheduler({.servers = 1, .workers = 0, .metrics = "127.0.0.1:0"}).value();
    const Node server = start_server({.scheduler = scheduler.address(), .shards = 1},
                                     Extensions().add_service<Echo>(Role::server, "echo"))
                            .value();
    parent.send_text(scheduler.address());
    while (!parent.receive_text().empty()) parent.send_text(scheduler.metrics_address());
  });
  fmt::print("{:<44}{:>10}{:>10}{:>8}\n", "median microseconds per call", "first", "second",
             "ratio");
  for (const char* way : {"tcp", "shm"}) measure(way, cluster, *bare);
}

}  // namespace shardwire::bench::extensions
