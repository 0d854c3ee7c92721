#include "restarts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace simulation {
namespace {

using namespace std::chrono_literals;

constexpr auto long_timeout = 120s;
constexpr std::array<sw::Key, 8> all_keys{0, 1, 2, 3, 4, 5, 6, 7};
constexpr std::array<float, 8> minus_ones{-1, -1, -1, -1, -1, -1, -1, -1};

sw::TableDefinition counter(std::string name,
                            sw::Consistency consistency = sw::Consistency::asynchronous) {
  return {.name = std::move(name),
          .dim = 1,
          .optimizer = sw::Sgd{.lr = 1},
          .routing = sw::ByModulo{},
          .consistency = consistency};
}

}  // namespace

Restarts::Restarts(std::uint64_t seed)
    : random_(seed),
      job_({.servers = first_servers_,
            .workers = workers_,
            .seed = seed,
            .settings = {.shards = 1 + pick(2),
                         .partitions = 16,
                         .timeout = long_timeout,
                         .chunk_bytes = 8,
                         .replicas = replicas_,
                         .state_dir = "/state",
                         .team = "train",
                         .save_to = "/saves",
                         .save_every_steps = 1 + pick(3)}}) {}

void Restarts::run() {
  crash_scheduler_soon();
  open_tables();
  for (int round = 0; round < 8; ++round) {
    await_scheduler();
    if (replicas_ > 1 && pick(5) == 0) server_faults_.strike(random_(), operator_.servers(), false);
    if (resizes_ && pick(3) == 0) operator_.resize(random_());
    if (pick(4) != 0) crash_scheduler_soon();
    act();
    check_rows();
  }
  await_scheduler();
  server_faults_.relent();
  operator_.finish(replicas_ > 1, long_timeout);
  train();
  check_rows();
  guarantee(!job_.outcome("scheduler"), "the scheduler goes on");
}

void Restarts::act() {
  const int kind = pick(16);
  if (kind < 7) train();
  if (kind == 7 || kind == 8) fail_a_barrier();
  if (kind == 9 || kind == 10) change_tables();
  if (kind == 11 || kind == 12) save_or_load();
  if (kind == 13 || kind == 14) replace_team();
  if (kind == 15 && !resizes_ && !has_loaded_) kill_everything();
}

sw::Status Restarts::on_all(const std::function<sw::Rpc(int rank)>& start) const {
  std::vector<sw::Rpc> calls;
  calls.reserve(workers_);
  for (int rank = 0; rank < workers_; ++rank) calls.push_back(start(rank));
  return sw::wait_all(calls);
}

float Restarts::read(const sw::Table& table) {
  std::array<float, 8> rows{};
  table.pull(all_keys, rows).wait().value();
  guarantee(std::ranges::count(rows, rows[0]) == std::ssize(rows), "all shards apply the same");
  return rows[0];
}

void Restarts::open_tables() {
  stepped_.clear();
  counted_.clear();
  for (int rank = 0; rank < workers_; ++rank) {
    const sw::Worker& worker = job_.worker(rank);
    guarantee(worker.rank() == rank && worker.size() == workers_,
              "a team has its launcher's ranks");
    stepped_.push_back(worker.table(counter("stepped", sw::Consistency::synchronous)).value());
    counted_.push_back(worker.table(counter("counted")).value());
  }
}

void Restarts::check_rows() {
  const int rank = pick(workers_);
  guarantee(job_.worker(rank).steps() == totals_.size() - 1, "each step is counted once");
  guarantee(read(stepped_[rank]) == totals_.back(), "no step is lost or repeated");
  guarantee(read(counted_[rank]) == count_, "no write is lost or repeated");
}

// Sometimes the new scheduler dies too, while it is still resuming the job.
void Restarts::crash_scheduler_soon() {
  Duration time = 1us * pick(pick(2) == 0 ? 8000 : 40'000);
  for (int crashes = pick(4) == 0 ? 2 : 1; crashes > 0; --crashes) {
    if (scheduler_back_ <= job_.now()) job_.crash_after("scheduler", time);
    time += 1ms * pick(pick(8) == 0 ? 1500 : 20);
    job_.restart_after("scheduler", time);
    scheduler_back_ = job_.now() + time;
    time += 1us * pick(40'000);
  }
}

void Restarts::await_scheduler() {
  job_.run_for(std::max(scheduler_back_ - job_.now(), Duration()));
}

void Restarts::calm_down() {
  await_scheduler();
  if (replicas_ > 1) server_faults_.settle();
}

std::vector<sw::Rpc> Restarts::start_step() {
  std::vector<sw::Rpc> calls;
  for (int rank = 0; rank < workers_; ++rank) {
    calls.push_back(stepped_[rank].update(all_keys, minus_ones));
    calls.push_back(job_.worker(rank).step());
  }
  totals_.push_back(totals_.back() + static_cast<float>(workers_));
  return calls;
}

void Restarts::train() {
  for (int steps = 1 + pick(2); steps > 0; --steps) {
    on_all([&](int rank) { return counted_[rank].update(all_keys, minus_ones); }).value();
    count_ += static_cast<float>(workers_);
    sw::wait_all(start_step()).value();
    if (pick(2) == 0) on_all([&](int rank) { return job_.worker(rank).barrier("b"); }).value();
  }
  if (pick(3) != 0) return;
  std::vector<std::array<float, 1>> sums(workers_, {1});
  on_all([&](int rank) { return job_.worker(rank).world().all_reduce(sums[rank]); }).value();
  guarantee(sums.back()[0] == static_cast<float>(workers_), "a collective covers the team");
}

void Restarts::fail_a_barrier() {
  if (workers_ == 1) return;
  const sw::Rpc first = job_.worker(0).barrier("b");
  job_.run_for(1us * pick(10'000));
  first.cancel();
  std::ignore = first.wait();
  job_.run_for(1us * pick(10'000));
  // The others' first entries may meet worker 0's before its cancellation does.
  const sw::Rpc second = job_.worker(0).barrier("b");
  std::ignore =
      on_all([&](int rank) { return rank == 0 ? first : job_.worker(rank).barrier("b"); });
  guarantee(!second.ready(), "a barrier waits for all");
  on_all([&](int rank) { return rank == 0 ? second : job_.worker(rank).barrier("b"); }).value();
}

void Restarts::change_tables() {
  const sw::Worker& worker = job_.worker(pick(workers_));
  sw::Table table = worker.table(counter("scratch")).value();
  table.update(all_keys, minus_ones).wait().value();
  guarantee(read(table) == 1, "a table is created once");
  if (workers_ == 1) {
    table = worker.replace_table(counter("scratch")).value();
    guarantee(read(table) == 0, "a replaced table is empty");
  }
  table.drop().value();
  guarantee(worker.tables().value().size() == 2, "a dropped table stays dropped");
}

// A frozen server may hold the folder's lock.
void Restarts::save_or_load() {
  server_faults_.relent();
  const sw::Worker& worker = job_.worker(0);
  if (!saved_ || pick(3) == 0) {
    worker.save("/saves", {.incremental = true, .state = {{"dense", "weights"}}}).wait().value();
    saved_ = {totals_, count_};
    return;
  }
  const sw::Loaded loaded = worker.load("/saves").value();
  guarantee(loaded.state.at("dense") == "weights", "no automatic save supersedes a trainer's");
  totals_ = saved_->totals;
  count_ = saved_->count;
  has_loaded_ = true;
}

void Restarts::replace_team() {
  const std::vector<sw::Rpc> calls = start_step();
  job_.run_for(1us * pick(8000));
  const std::uint64_t known = job_.worker(0).steps();
  const int survivor = pick(workers_ + 1);
  for (int rank = 0; rank < workers_; ++rank) {
    if (rank != survivor) job_.kill(fmt::format("worker {}", rank));
  }
  const std::optional<sw::Table> old =
      survivor < workers_ ? std::optional(counted_[survivor]) : std::nullopt;
  take_over(known, totals_.size() - 1);
  if (!old) return;
  const sw::Status late = old->update(all_keys, minus_ones).wait();
  guarantee(late.message().find("a new team") != std::string::npos,
            "an old team's write is refused, with the reason");
}

void Restarts::kill_everything() {
  calm_down();
  const std::vector<sw::Rpc> calls = start_step();
  job_.run_for(1us * pick(30'000));
  job_.kill("scheduler");
  for (int rank = 0; rank < workers_; ++rank) job_.kill(fmt::format("worker {}", rank));
  for (int rank = 0; rank < first_servers_; ++rank) job_.kill(fmt::format("server {}", rank));
  for (int rank = 0; rank < first_servers_; ++rank)
    job_.restart(fmt::format("server {}", rank)).value();
  job_.restart("scheduler").value();
  if (pick(2) == 0) job_.restart_after("scheduler", 490ms + (1us * pick(100'000)));
  scheduler_back_ = job_.now() + 590ms;
  take_over(0, totals_.size() - 1);
  counted_[0].clear().wait().value();  // It may have been saved in the middle of a write.
  count_ = 0;
  // It may also have been saved during `change_tables`.
  if (const auto scratch = job_.worker(0).find_table("scratch"); scratch.ok())
    scratch.value().drop().value();
}

void Restarts::take_over(std::uint64_t least_steps, std::uint64_t most_steps) {
  workers_ = 1 + pick(3);
  job_.replace_team(workers_).value();
  const std::uint64_t steps = job_.worker(0).steps();
  guarantee(steps >= least_steps && steps <= most_steps, "a new team is told the applied steps");
  totals_.resize(steps + 1);
  open_tables();
}

}  // namespace simulation
