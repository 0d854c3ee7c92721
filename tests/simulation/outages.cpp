#include "outages.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace simulation {
namespace {

using namespace std::chrono_literals;
using Empty = sw::wire::Empty;

constexpr auto dead_after = 1000ms;
constexpr std::size_t key_count = 12;
constexpr std::size_t rows_per_chunk = 4;
// Only workers that were declared dead write this value, so it must never reach a row.
constexpr float dead_workers_gradient = 1e6F;

std::string worker_name(int rank) { return fmt::format("worker {}", rank); }

struct CallCounter : sw::Service<Empty, Empty> {
  explicit CallCounter(int* counter) : count(counter) {}
  void on(const Empty& /*request*/, const sw::ServerCall<Empty>& call) override {
    ++*count;
    call.answer();
  }
  int* count;
};

}  // namespace

Outages::Outages(std::uint64_t seed)
    : random_(seed),
      servers_(1 + pick(2)),
      shards_per_server_(1 + pick(2)),
      workers_(2 + pick(2)),
      job_({.servers = servers_,
            .workers = workers_,
            .seed = seed,
            .settings = {.shards = shards_per_server_,
                         .partitions = 4,
                         .timeout = 30s,
                         .dead_after = dead_after,
                         .chunk_bytes = rows_per_chunk * sizeof(float)},
            .extensions = extensions()}),
      updates_(workers_) {
  const int shard = pick(servers_ * shards_per_server_);
  server_ = fmt::format("server {}", shard / shards_per_server_);
  for (sw::Key i = 0; i < key_count; ++i) keys_.push_back((4 * i) + shard);
  for (int rank = 0; rank < workers_; ++rank) tables_.push_back(open(rank));
}

sw::Extensions Outages::extensions() {
  sw::Extensions extensions;
  extensions.add_service<CallCounter>(sw::Role::server, "counter", &dead_workers_calls_);
  extensions.add_optimizer("asynchronous", [this](const sw::RowUpdate& update) {
    update.row[0] += update.gradient[0];
    last_step_number_ = update.step;
  });
  extensions.add_optimizer("synchronous", [this](const sw::RowUpdate& update) {
    update.row[0] += update.gradient[0];
    ++rows_in_turn_;
    ++rows_in_step_;
  });
  return extensions;
}

Outages::Tables Outages::open(int rank) {
  const auto table = [&](const char* name, sw::Consistency consistency) {
    return job_.worker(rank)
        .table({.name = name,
                .dim = 1,
                .optimizer = sw::CustomOptimizer{name},
                .routing = sw::ByModulo{},
                .consistency = consistency})
        .value();
  };
  return {table("synchronous", sw::Consistency::synchronous),
          table("asynchronous", sw::Consistency::asynchronous)};
}

void Outages::run() {
  for (int outage = 0; outage < 2; ++outage) {
    train();
    pick(2) == 0 ? lose_packets() : thaw_a_dead_worker();
  }
  train();
}

// Handlers take no virtual time, so their work is counted instead.
bool Outages::check_turn() {
  guarantee(std::exchange(rows_in_turn_, 0) <= 2 * rows_per_chunk,
            "a shard does bounded work in one turn");
  return true;
}

void Outages::run_for(Duration time) {
  job_.run_until([this] { return !check_turn(); }, time);
}

void Outages::await(const std::vector<sw::Rpc>& calls, Duration limit, const char* description) {
  const auto have_ended = [&] {
    return check_turn() && std::ranges::all_of(calls, &sw::Rpc::ready);
  };
  guarantee(job_.run_until(have_ended, limit), description);
  sw::wait_all(calls).value();
}

void Outages::train() {
  const std::vector<float> ones(key_count, 1);
  for (int rank = 0; rank < workers_; ++rank) {
    for (int left = 1 + pick(2); left > 0; --left, ++asynchronous_total_) {
      tables_[rank].asynchronous.update(keys_, ones).wait().value();
      guarantee(last_step_number_ == ++updates_[rank],
                "a worker counts its own updates, and a new one starts from the furthest count");
    }
    tables_[rank].synchronous.update(keys_, ones).wait().value();
    ++synchronous_total_;
  }
  rows_in_step_ = 0;
  std::vector<sw::Rpc> steps;
  steps.reserve(workers_);
  for (int rank = 0; rank < workers_; ++rank) steps.push_back(job_.worker(rank).step());
  const int reader = pick(workers_);
  read_during_step(std::exchange(steps[reader], {}), reader);
  await(steps, 1s, "a step ends");
  check_rows(pick(workers_));
}

// A worker can read while the step is being applied only if it has cancelled its own step call.
void Outages::read_during_step(const sw::Rpc& step, int rank) {
  guarantee(job_.run_until([this] { return check_turn() && rows_in_step_ != 0; }, 1s),
            "a step begins");
  step.cancel();
  rows_in_turn_ = 0;  // Cancelling has run several events.
  std::vector<float> rows(key_count);
  await({tables_[rank].synchronous.pull(keys_, rows)}, 1s, "a pull outlasts a step");
  guarantee(rows == std::vector(key_count, synchronous_total_),
            "a step is seen whole, and holds nothing of a dead worker");
}

void Outages::check_rows(int rank) {
  std::vector<float> rows(key_count);
  tables_[rank].asynchronous.pull(keys_, rows).wait().value();
  guarantee(rows == std::vector(key_count, asynchronous_total_) && dead_workers_calls_ == 0,
            "nothing of a worker that was declared dead takes effect");
}

// A link between a worker and a server, or two workers, stops carrying packets. Both ends still
// reach the scheduler.
void Outages::lose_packets() {
  const int rank = pick(workers_);
  const int other = (rank + 1) % workers_;
  const std::vector<float> ones(key_count, 1);
  std::vector<float> message(1);
  const auto start_calls = [&] {
    ++asynchronous_total_;
    return std::vector{tables_[rank].asynchronous.add(keys_, ones),
                       job_.worker(rank).world().send(std::span(ones).first(1), other),
                       job_.worker(other).world().receive(message, rank)};
  };
  await(start_calls(), 1s, "calls end");
  const std::vector<sw::Rpc> calls = start_calls();
  run_for(Duration(pick(300'000)));
  job_.blackhole(worker_name(rank), pick(2) == 0 ? server_ : worker_name(other));
  constexpr const char* description = "a link that makes no progress is dialed again";
  await(calls, 2 * dead_after, description);
  await(start_calls(), 2 * dead_after, description);
}

// A frozen worker is declared dead, and then thaws and keeps writing. Meanwhile its server may be
// replaced, or paused so that the fence request and the writes are queued there together.
void Outages::thaw_a_dead_worker() {
  const int rank = pick(workers_);
  const int survivor = (rank + 1) % workers_;
  const bool replaces_server = pick(2) == 0;
  const bool pauses_server = !replaces_server && pick(3) != 0;
  job_.freeze(worker_name(rank));
  if (replaces_server) job_.restart(server_).value();
  run_for(dead_after * 4 / 5);
  job_.partition(worker_name(rank), "scheduler");
  if (pauses_server) job_.freeze(server_);
  run_for(dead_after * 2 / 5);
  if (replaces_server) {
    job_.worker(survivor).accept_loss().value();
    synchronous_total_ = asynchronous_total_ = 0;
  }

  job_.thaw(worker_name(rank));
  run_for(Duration(pick(1'000'000)));
  const std::vector<float> gradients(key_count, dead_workers_gradient);
  const sw::NodeId host{sw::Role::server, server_.back() - '0'};
  const std::vector<sw::Rpc> writes{
      tables_[rank].synchronous.update(keys_, gradients),
      tables_[rank].asynchronous.add(keys_, gradients),
      job_.worker(rank).service<Empty, Empty>("counter").call(host, {})};
  run_for(Duration(pick(3'000'000)));
  job_.thaw(server_);
  run_for(10ms);
  for (const sw::Rpc& write : writes) {
    guarantee(!write.ready() || !write.wait().ok(),
              "no write of a worker that was declared dead is acknowledged");
  }
  job_.kill(worker_name(rank));
  job_.heal();
  replace_worker(rank);
  // Only one shard received updates, so replacing its server loses all update counts.
  updates_[rank] = replaces_server ? 0 : std::ranges::max(updates_);
}

void Outages::replace_worker(int rank) {
  job_.restart(worker_name(rank)).value();
  tables_[rank] = open(rank);
  std::vector<sw::Rpc> entries;
  entries.reserve(workers_);
  for (int each = 0; each < workers_; ++each) entries.push_back(job_.worker(each).barrier("met"));
  await(entries, 1s, "a replacement meets the others");
}

}  // namespace simulation
