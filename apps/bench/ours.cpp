#include "ours.hpp"

#include <unistd.h>

#include <algorithm>

#include "workload.hpp"

namespace shardwire::bench {
namespace {

constexpr std::size_t first_measured_rows = 1'000'000;

void serve_job(const Child::Announce& announce) {
  const std::string loopback = "127.0.0.1:0";
  const Node scheduler = start_scheduler({.listen = loopback, .servers = 1, .workers = 1}).value();
  const Node server =
      start_server({.scheduler = scheduler.address(), .listen = loopback, .shards = 1, .rank = 0})
          .value();
  announce(scheduler.address());
  server.wait().value();
}

}  // namespace

Ours::Ours(Way way, TableShape shape)
    : server_(way == Way::tcp ? std::make_unique<Child>(serve_job) : nullptr),
      worker_(join({.scheduler = server_ ? server_->announcement() : "",
                    .transport = "tcp",
                    .shards = 1,
                    .rank = 0})
                  .value()),
      table_(worker_.table({.name = "bench", .dim = shape.dim, .optimizer = Sgd{learning_rate}})
                 .value()) {
  fill(shape);
}

void Ours::fill(TableShape shape) {
  const pid_t holder = server_ ? server_->pid() : getpid();
  const std::vector<float> ones(max_batch * shape.dim, 1.0F);
  const auto before = static_cast<double>(resident_bytes(holder));
  std::vector<Key> keys;
  for (std::size_t rows = 0; rows < shape.rows;) {
    keys.resize(std::min(max_batch, shape.rows - rows));
    for (Key& key : keys) key = key_of(rows++);
    const double call_us = time_us(
        [&] { table_.put(keys, std::span(ones).first(keys.size() * shape.dim)).wait().value(); });
    growth_.longest_call_ms = std::max(growth_.longest_call_ms, call_us / 1000);
    if (rows < std::min(first_measured_rows, shape.rows)) continue;
    const double per_row =
        (static_cast<double>(resident_bytes(holder)) - before) / static_cast<double>(rows);
    growth_.overhead_bytes =
        std::max(growth_.overhead_bytes, per_row - static_cast<double>(shape.dim * sizeof(float)));
  }
}

}  // namespace shardwire::bench
