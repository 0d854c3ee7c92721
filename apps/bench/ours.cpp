#include "ours.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <sstream>

#include "race.hpp"

namespace shardwire::bench {
namespace {

constexpr std::size_t first_measured_rows = 1'000'000;

// The scheduler listens on TCP, so that its frames stay out of the shm and RDMA counters.
Settings settings_for(const std::string& way) {
  static const std::string token =
      std::to_string(std::random_device()()) + std::to_string(std::random_device()());
  return {.listen = "127.0.0.1:0",
          .token = token,
          .transport = way == "embedded" ? "auto" : way,
          .servers = 1,
          .workers = 1,
          .shards = 1,
          .rank = 0};
}

double longest_bare_write_ms(TableShape shape) {
  const std::size_t row_bytes = shape.dim * sizeof(float);
  const MutableBytes pages = map_pages(std::min(shape.rows * row_bytes, std::size_t{1} << 30U));
  double longest_us = 0;
  for (std::span<std::byte> rest = pages.span(); !rest.empty();) {
    const std::span<std::byte> rows = rest.first(std::min(rest.size(), max_batch * row_bytes));
    longest_us = std::max(longest_us, time_us([&] { std::ranges::fill(rows, std::byte{1}); }));
    rest = rest.subspan(rows.size());
  }
  return longest_us / 1000;
}

}  // namespace

Worker join_job(const std::string& way, const Child* server, const std::string& scheduler) {
  if (way != "embedded" && server == nullptr) {
    return join({.scheduler = scheduler, .transport = way}).value();
  }
  Settings settings = settings_for(way);
  settings.scheduler = server != nullptr ? server->first_message() : "";
  return join(settings).value();
}

std::unique_ptr<Child> start_job(const std::string& transport) {
  return std::make_unique<Child>(
      [&, settings = settings_for(transport)](const MessageSocket& parent) {
        const Node scheduler = start_scheduler(settings).value();
        Settings server_settings = settings;
        server_settings.scheduler = scheduler.address();
        const Node server = start_server(server_settings).value();
        parent.send_text(scheduler.address());
        while (true) {
          const std::string broker = parent.receive_text();
          const BrokerCounters counters = server.statistics().brokers.at(broker);
          parent.send_text(fmt::format("{} {} {}", counters.copied_bytes, counters.work_requests,
                                       counters.registrations));
        }
      });
}

TableDefinition bench_table(TableShape shape) {
  return {.name = "shardwire bench", .dim = shape.dim, .optimizer = Sgd{learning_rate}};
}

Ours::Ours(const std::string& way, TableShape shape, std::unique_ptr<Child> job,
           const std::string& scheduler)
    : way_(way),
      server_(std::move(job)),
      worker_(join_job(way, server_.get(), scheduler)),
      table_(worker_.table(bench_table(shape)).value()) {
  fill(shape);
  growth_.longest_bare_ms = longest_bare_write_ms(shape);
  if (!server_ && way != "embedded") growth_.overhead_bytes = 0;
}

std::span<float> Ours::own_values(std::size_t call) {
  if (way_ != "shm" && way_ != "rdma") return {};
  while (slots_.size() <= call) {
    slots_.push_back(worker_.slots(max_batch, table_.definition().dim).value());
  }
  return slots_[call].values();
}

Rpc Ours::start(Operation operation, std::span<const Key> keys, std::span<float> values) {
  const auto start_on = [&](auto& rows) {
    return operation == Operation::pull ? table_.pull(keys, rows) : table_.update(keys, rows);
  };
  const auto slots = std::ranges::find(slots_, values.data(),
                                       [](Slots& candidate) { return candidate.values().data(); });
  return slots == slots_.end() ? start_on(values) : start_on(*slots);
}

BrokerCounters Ours::counters() const {
  BrokerCounters theirs;
  if (server_) {
    server_->send_text(way_);
    std::istringstream(server_->receive_text()) >> theirs.copied_bytes >> theirs.work_requests >>
        theirs.registrations;
  }
  const BrokerCounters ours = worker_.statistics().brokers[way_];
  return {.copied_bytes = ours.copied_bytes + theirs.copied_bytes,
          .work_requests = ours.work_requests + theirs.work_requests,
          .registrations = ours.registrations + theirs.registrations};
}

void Ours::fill(TableShape shape) {
  const pid_t holder = server_ ? server_->pid() : getpid();
  const std::vector<float> ones(max_batch * shape.dim, 1.0F);
  const auto before = static_cast<double>(resident_bytes(holder));
  std::size_t rows = 0;
  for_each_batch(shape.rows, [&](std::span<const Key> keys) {
    const double call_us = time_us(
        [&] { table_.put(keys, std::span(ones).first(keys.size() * shape.dim)).wait().value(); });
    growth_.longest_call_ms = std::max(growth_.longest_call_ms, call_us / 1000);
    rows += keys.size();
    if (rows < std::min(first_measured_rows, shape.rows)) return;
    const double per_row =
        (static_cast<double>(resident_bytes(holder)) - before) / static_cast<double>(rows);
    growth_.overhead_bytes =
        std::max(growth_.overhead_bytes, per_row - static_cast<double>(shape.dim * sizeof(float)));
  });
}

}  // namespace shardwire::bench
